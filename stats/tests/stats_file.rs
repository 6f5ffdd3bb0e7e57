//! What the writer counts is what the reader finds, and nothing in a stats file can make the reader panic.

use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gpualloc_stats::job::Token;
use gpualloc_stats::layout::{self, Counts, Id, counter_set};
use gpualloc_stats::read::{self, StatsReader, Timeline};
use gpualloc_stats::write::{Change, CounterSetWriter, Identity, Rows, StatsFile};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const MILLISECOND: u64 = 1_000_000;
const HOUR: u64 = 3_600_000 * MILLISECOND;
const START: u64 = 7 * HOUR;
const THREADS: usize = 3;
const SITES: usize = 4;

/// One counter set on one device. Thread N has tid N, and site N has one frame at line N.
struct Fixture {
    _folder: tempfile::TempDir,
    path: PathBuf,
    stats: StatsFile,
    writer: CounterSetWriter,
    failure: (Id, layout::Failure),
    threads: [Id; THREADS],
    sites: [Id; SITES],
}

impl Fixture {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let identity =
            Identity { token: Token(1), pid: 2, ppid: 3, rank: None, command: b"train\0", started_ns: START };
        let stats = StatsFile::create(folder.path().as_os_str().as_bytes().to_vec().leak(), &identity).unwrap();
        let name = stats.text(b"name").unwrap();
        let device = stats.device(layout::Device { name, ..Default::default() }).unwrap();
        let writer = CounterSetWriter::new(&stats, device, "driver").unwrap();
        let (counter_set, code) = (writer.id(), stats.append(layout::Code { function: name, file: name }).unwrap());
        let threads = std::array::from_fn(|tid| {
            let thread = stats.append(layout::Thread { tid: tid as u64, name }).unwrap();
            stats.append(layout::ThreadRow { counter_set, thread, ..Default::default() }).unwrap()
        });
        let library = stats.append(layout::Library { path: name, build_id: name }).unwrap();
        let mut failure = layout::Failure { revision: 1, number: 1, counter_set, ..Default::default() };
        let sites = std::array::from_fn(|line| {
            let stack = stats.stack(&[(code, line as u32), (library, 0)], Id::NONE).unwrap();
            let site = stats.append(layout::Site { counter_set, library, stack, ..Default::default() }).unwrap();
            failure.site = site;
            stats.append(layout::SiteRow { site, ..Default::default() }).unwrap()
        });
        let failure = (stats.append(failure).unwrap(), failure);
        let region = stats.append(layout::Region { name, count: 1 }).unwrap();
        stats.append(layout::RegionPeak { region, counter_set, peak_bytes: 1 }).unwrap();
        Self {
            path: folder.path().join(identity.token.to_string()),
            _folder: folder,
            stats,
            writer,
            failure,
            threads,
            sites,
        }
    }

    fn apply(&mut self, thread: usize, site: usize, change: Change, now_ns: u64) {
        self.writer.apply(Rows { thread: self.threads[thread], site: self.sites[site] }, change, now_ns);
    }

    fn counter_set(&self) -> read::CounterSet {
        StatsReader::open(&self.path).unwrap().snapshot().unwrap().devices.remove(0).counter_sets.remove(0)
    }

    fn overwrite(&self, word: usize, bytes: &[u8]) {
        File::options().write(true).open(&self.path).unwrap().write_all_at(bytes, word as u64 * 8).unwrap();
    }
}

/// The same counts, kept the plain way.
#[derive(Default)]
struct Model {
    blocks: Vec<(usize, usize, u64)>,
    totals: Counts,
    threads: [Counts; THREADS],
    at_peak: [u64; SITES],
    /// After each event: its time, and the live bytes.
    history: Vec<(u64, u64)>,
}

/// Allocates `bytes` for a thread and a site, or frees a block. Then time passes.
type Step = (Option<prop::sample::Index>, usize, usize, u64, u64);

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let pause = prop_oneof![20 => 0..2 * MILLISECOND, 4 => 0..1000 * MILLISECOND, 1 => 0..HOUR];
    prop::collection::vec((any::<Option<prop::sample::Index>>(), 0..THREADS, 0..SITES, 1..6u64, pause), 1..150)
}

impl Model {
    fn play(fixture: &mut Fixture, steps: &[Step]) -> Self {
        let (mut model, mut now_ns) = (Self::default(), START);
        for &(freed, thread, site, bytes, pause_ns) in steps {
            match freed.filter(|_| !model.blocks.is_empty()) {
                Some(index) => {
                    let (thread, site, bytes) = model.blocks.remove(index.index(model.blocks.len()));
                    fixture.apply(thread, site, Change::Free(bytes), now_ns);
                    for counts in [&mut model.totals, &mut model.threads[thread]] {
                        (counts.live_bytes, counts.frees) = (counts.live_bytes - bytes, counts.frees + 1);
                    }
                }
                None => {
                    model.blocks.push((thread, site, bytes));
                    fixture.apply(thread, site, Change::Alloc(bytes), now_ns);
                    if model.totals.live_bytes + bytes > model.totals.peak_bytes {
                        model.at_peak = model.by_site();
                    }
                    for counts in [&mut model.totals, &mut model.threads[thread]] {
                        (counts.live_bytes, counts.allocs) = (counts.live_bytes + bytes, counts.allocs + 1);
                        if counts.live_bytes > counts.peak_bytes {
                            (counts.peak_bytes, counts.peak_at_ns) = (counts.live_bytes, now_ns);
                        }
                    }
                }
            }
            model.history.push((now_ns - START, model.totals.live_bytes));
            now_ns += pause_ns;
        }
        model
    }

    fn by_site(&self) -> [u64; SITES] {
        std::array::from_fn(|site| self.blocks.iter().filter(|block| block.1 == site).map(|block| block.2).sum())
    }

    fn highest_between(&self, from_ns: u64, until_ns: u64) -> u64 {
        let [first, end] = [from_ns, until_ns].map(|limit| self.history.partition_point(|event| event.0 < limit));
        self.history[first.saturating_sub(1)..end].iter().map(|event| event.1).max().unwrap_or(0)
    }

    fn assert_same_as(&self, counter_set: &read::CounterSet) {
        let (mut threads, mut live, mut at_peak) = ([Counts::default(); THREADS], [0; SITES], [0; SITES]);
        for (thread, counts) in &counter_set.threads {
            threads[thread.as_ref().unwrap().tid as usize] = *counts;
        }
        for site in &counter_set.sites {
            let read::Frame::Python { line, .. } = site.stack[0] else { panic!("the frame has changed its kind") };
            (live[line as usize], at_peak[line as usize]) = (site.live_bytes, site.at_peak_bytes);
        }
        assert_eq!(
            (counter_set.totals, threads, live, at_peak),
            (self.totals, self.threads, self.by_site(), self.at_peak)
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn totals_threads_sites_and_timeline_equal_a_plain_model(steps in steps(), idle_ns in 0..HOUR, shift in 0..30) {
        let mut fixture = Fixture::new();
        let model = Model::play(&mut fixture, &steps);
        let counter_set = fixture.counter_set();
        model.assert_same_as(&counter_set);

        let elapsed_ns = model.history.last().unwrap().0 + (idle_ns >> shift);
        let interval_ns = Timeline::interval_ns(elapsed_ns);
        let starts = (0..=elapsed_ns).step_by(interval_ns as usize);
        let expected: Vec<u64> = starts.map(|start| model.highest_between(start, start + interval_ns)).collect();
        prop_assert_eq!(counter_set.timeline.values(elapsed_ns), expected);
    }

    #[test]
    fn rows_that_a_killed_writer_left_half_written_are_redone(steps in steps(), written in prop::bits::u64::ANY) {
        let mut fixture = Fixture::new();
        Model::play(&mut fixture, &steps[..steps.len() - 1]);
        let before = fs::read(&fixture.path).unwrap();

        let mut fixture = Fixture::new();
        let model = Model::play(&mut fixture, &steps);
        let rows = fixture.threads.iter().chain(&fixture.sites).map(|row| row.0 as usize * layout::LINE_WORDS);
        for (index, word) in rows.flat_map(|start| start..start + layout::LINE_WORDS).enumerate() {
            if written >> index & 1 == 0 {
                fixture.overwrite(word, &before[word * 8..][..8]);
            }
        }
        model.assert_same_as(&fixture.counter_set());
    }

    #[test]
    fn damage_gives_an_error_or_figures_and_never_a_panic(
        steps in steps(),
        damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u64>(), 0..64u32), 1..40),
        cut in any::<prop::sample::Index>(),
    ) {
        let mut fixture = Fixture::new();
        Model::play(&mut fixture, &steps);
        let original = fs::read(&fixture.path).unwrap();
        let counter_set_at = fixture.writer.id().0 as usize * layout::LINE_WORDS;
        let rows_at = counter_set_at + counter_set::WORDS;
        let newest_at = counter_set_at + counter_set::event(fixture.writer.changes());
        let targets: Vec<usize> =
            (0..counter_set_at + counter_set::timeline(0)).chain(newest_at..newest_at + 16).chain(rows_at..rows_at + 600).collect();
        let file = StatsReader::open(&fixture.path).unwrap();

        // Small values pass for references and lengths. Damage that has been noticed would hide what follows it.
        for (target, value, shift) in damage {
            let word = *target.get(&targets);
            fixture.overwrite(word, &(value >> shift).to_ne_bytes());
            let snapshots = [file.snapshot(), file.totals()];
            for counter_set in snapshots.iter().flatten().flat_map(|snapshot| &snapshot.devices).flat_map(|one| &one.counter_sets) {
                prop_assert!(counter_set.timeline.values(value >> 8).len() <= layout::INTERVALS);
            }
            if snapshots[0].is_err() {
                fixture.overwrite(word, &original[word * 8..][..8]);
            }
        }
        File::options().write(true).open(&fixture.path).unwrap().set_len(cut.index(counter_set_at * 8) as u64).unwrap();
        prop_assert!(file.snapshot().is_err());
    }
}

#[test]
fn a_spike_of_a_millisecond_in_ten_hours_is_at_full_height() {
    let mut fixture = Fixture::new();
    // The spike is not the peak, which the reader would put back by itself.
    let blocks = [(0, 10 * HOUR, 1), (HOUR, MILLISECOND, 1000), (6 * HOUR, MILLISECOND, 500)];
    let events = blocks.map(|(at, lasts, bytes)| [(at, Change::Alloc(bytes)), (at + lasts, Change::Free(bytes))]);
    let mut events = events.concat();
    events.sort_by_key(|event| event.0);
    events.into_iter().for_each(|(at_ns, change)| fixture.apply(0, 0, change, START + at_ns));

    let mut values = fixture.counter_set().timeline.values(10 * HOUR);
    assert_eq!(values[(6 * HOUR / Timeline::interval_ns(10 * HOUR)) as usize], 501);
    values.dedup();
    assert_eq!(values, [1, 1001, 1, 501, 1]);
}

#[test]
fn a_failure_that_is_being_rewritten_is_read_whole_or_not_at_all() {
    let fixture = Fixture::new();
    let (slot, first) = fixture.failure;
    let file = StatsReader::open(&fixture.path).unwrap();
    let done = AtomicBool::new(false);
    let read = || file.snapshot().unwrap().devices.remove(0).counter_sets.remove(0).failures;
    let failures: Vec<read::Failure> = std::thread::scope(|scope| {
        scope.spawn(|| {
            // rustc 1.95 crashes on `..first`, which would capture it field by field.
            let base = first;
            for n in (2..).take_while(|_| !done.load(Relaxed)) {
                let failure = layout::Failure {
                    revision: n,
                    at_ns: n,
                    categories: [n; layout::CATEGORIES],
                    lengths: [0; layout::SITE_LISTS],
                    ..base
                };
                fixture.stats.rewrite(slot, gpualloc_stats::field!(Failure.revision), failure);
                (0..n % 200).for_each(|_| std::hint::spin_loop());
            }
        });
        let failures = (0..1000).flat_map(|_| read()).collect();
        done.store(true, Relaxed);
        failures
    });
    assert!(
        failures
            .iter()
            .chain(&read())
            .all(|failure| failure.record.categories == [failure.record.at_ns; layout::CATEGORIES])
    );
    assert!(read().iter().any(|failure| failure.record.number == 1));
}
