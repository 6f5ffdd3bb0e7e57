//! The counting, fed with random events, equals a naive model that keeps every event.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;

use gpualloc_account::*;
use gpualloc_model::{Category, Layer, Phase};
use gpualloc_stats::job::Token;
use gpualloc_stats::layout::{CATEGORIES, Id, Label};
use gpualloc_stats::read::{self, StatsReader};
use gpualloc_stats::write::{Identity, StatsFile};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

const THREADS: usize = 3;
const LAYERS: [Layer; 2] = [Layer::Driver, Layer::Torch];

thread_local! {
    /// The time, and the tid of the thread that an event pretends to come from.
    static NOW: Cell<(u64, u32)> = const { Cell::new((0, 0)) };
}

struct Machine;

impl Host for Machine {
    fn now_ns(&self) -> u64 {
        NOW.get().0
    }

    fn precise_ns(&self) -> u64 {
        NOW.get().0
    }

    fn device(&self, ordinal: Ordinal) -> Option<DeviceProperties> {
        Some(DeviceProperties { uuid: [ordinal.0 as u8; 16], name: [0; 128], total_bytes: 1 << 30 })
    }

    fn free_bytes(&self, _: Ordinal) -> Option<u64> {
        None
    }

    fn thread(&self, _: &StatsFile) -> Option<(u32, Vec<u8>)> {
        Some((NOW.get().1, Vec::new()))
    }
}

/// A stack of one frame, at this line.
struct Line(u32);

impl Caller for Line {
    fn fingerprint(&self, _: Wanted) -> Option<u64> {
        Some(map::mix(0, self.0.into()))
    }

    fn describe(&self, names: &Names, _: Wanted) -> Description {
        let code = names.code(1, || Some(["step", "train.py"])).unwrap();
        Description { library: Id::NONE, stack: names.stack(&[(code, self.0)], Id::NONE).unwrap() }
    }
}

#[derive(Clone, Copy, Debug)]
struct Request {
    device: u32,
    layer: Layer,
    thread: usize,
    line: u32,
    owner: u16,
    bytes: u64,
    category: Category,
}

#[derive(Clone, Debug)]
enum Event {
    Allocate(Request),
    Fail(Request),
    Free(Index),
    Relabel(Index, Category),
    EndOwner(u16),
    EndStep,
    Wait(u64),
}

fn events() -> impl Strategy<Value = Vec<Event>> {
    let category = || select(&Category::ALL[..]);
    let request = move || {
        (0..2u32, select(&LAYERS[..]), 0..THREADS, 1..5u32, 0..3u16, 1..9u64, category()).prop_map(
            |(device, layer, thread, line, owner, bytes, category)| Request {
                device,
                layer,
                thread,
                line,
                owner,
                bytes,
                category,
            },
        )
    };
    let event = prop_oneof![
        20 => request().prop_map(Event::Allocate),
        1 => request().prop_map(Event::Fail),
        14 => any::<Index>().prop_map(Event::Free),
        8 => (any::<Index>(), category()).prop_map(|(block, category)| Event::Relabel(block, category)),
        1 => (1..3u16).prop_map(Event::EndOwner),
        2 => Just(Event::EndStep),
        4 => (0..34u32).prop_map(|shift| Event::Wait(1 << shift)),
    ];
    prop::collection::vec(event, 1..300)
}

/// One block's whole life. Instants are positions in the list of events.
struct Life {
    request: Request,
    made: usize,
    ended: Option<usize>,
    reclaimed: bool,
}

#[derive(Default)]
struct Model {
    lives: Vec<Life>,
    /// At each instant: the time, and the step.
    instants: Vec<(u64, u64)>,
    failures: Vec<(Request, usize)>,
}

fn key(life: &Life) -> Key {
    Key::in_pool(life.request.layer, 512 * (life.made as u64 + 1))
}

fn booking(request: Request) -> Booking {
    let label = Label::new(Id::NONE, Some(request.category));
    let on_device = Booking::on(Ordinal(request.device), request.layer);
    Booking { owner: Owner(request.owner), label, phase: Some(Phase::Forward), ..on_device }
}

fn play(account: &'static Account, events: &[Event]) -> Model {
    let (threads, mut model) = (<[Thread; THREADS]>::default(), Model::default());
    let (mut now_ns, mut step) = (0, 1);
    for (instant, event) in events.iter().enumerate() {
        let on = |thread: usize| {
            NOW.set((now_ns, thread as u32));
            Tracker { process: account, thread: &threads[thread] }
        };
        let mut live: Vec<&mut Life> = model.lives.iter_mut().filter(|life| life.ended.is_none()).collect();
        match *event {
            Event::Allocate(request) => {
                let life = Life { request, made: instant, ended: None, reclaimed: false };
                on(request.thread).allocated(&Line(request.line), key(&life), request.bytes, booking(request)).unwrap();
                model.lives.push(life);
            }
            Event::Fail(request) => {
                on(request.thread)
                    .failed(&Line(request.line), 1000 << (instant % 30), booking(request), false)
                    .unwrap();
                model.failures.push((request, instant));
            }
            Event::Free(_) | Event::Relabel(..) if live.is_empty() => {}
            Event::Free(index) => {
                let life = live.swap_remove(index.index(live.len()));
                on(0).released(key(life)).unwrap();
                life.ended = Some(instant);
            }
            Event::Relabel(index, category) => {
                let life = live.swap_remove(index.index(live.len()));
                assert_eq!(on(1).relabel(key(life), category, ModuleUpdate::Same), category < life.request.category);
                life.request.category = life.request.category.min(category);
            }
            Event::EndOwner(owner) => {
                on(2).owner_ended(Owner(owner));
                for life in live.into_iter().filter(|life| life.request.owner == owner) {
                    (life.ended, life.reclaimed) = (Some(instant), true);
                }
            }
            Event::EndStep => {
                on(0).end_step();
                step += 1;
            }
            Event::Wait(ns) => now_ns += ns,
        }
        model.instants.push((now_ns, step));
    }
    model
}

fn live_at<'a>(lives: &[&'a Life], instant: usize) -> Vec<&'a Life> {
    lives.iter().copied().filter(|life| life.made <= instant && life.ended.is_none_or(|end| end > instant)).collect()
}

fn bytes(lives: &[&Life]) -> u64 {
    lives.iter().map(|life| life.request.bytes).sum()
}

fn by_category(lives: &[&Life]) -> [u64; CATEGORIES] {
    Category::ALL
        .map(|wanted| lives.iter().filter(|life| life.request.category == wanted).map(|life| life.request.bytes).sum())
}

/// The first instant at which they held most.
fn peak_of(lives: &[&Life], instants: impl DoubleEndedIterator<Item = usize>) -> usize {
    instants.rev().max_by_key(|&instant| bytes(&live_at(lives, instant))).unwrap()
}

fn assert_same(model: &Model, lives: &[&Life], counter_set: &read::CounterSet) {
    let last = model.instants.len() - 1;
    let peak = peak_of(lives, 0..=last);
    let (now, at_peak) = (live_at(lives, last), live_at(lives, peak));
    let totals = counter_set.totals;
    assert_eq!(
        (totals.live_bytes, totals.peak_bytes, totals.allocs),
        (bytes(&now), bytes(&at_peak), lives.len() as u64)
    );
    assert_eq!((totals.peak_at_ns, counter_set.record.peak_moment.step()), model.instants[peak]);
    assert_eq!(
        counter_set.record.reclaimed_bytes,
        lives.iter().filter(|life| life.reclaimed).map(|life| life.request.bytes).sum()
    );

    for (thread, counts) in &counter_set.threads {
        let tid = thread.as_ref().unwrap().tid as usize;
        let own: Vec<&Life> = lives.iter().copied().filter(|life| life.request.thread == tid).collect();
        let expected = [last, peak_of(&own, 0..=last)].map(|instant| bytes(&live_at(&own, instant)));
        assert_eq!([counts.live_bytes, counts.peak_bytes], expected);
    }

    let (mut expected, mut found) = (BTreeMap::new(), BTreeMap::new());
    for life in lives {
        let row: &mut [u64; 4] = expected.entry((life.request.line, life.request.category)).or_default();
        let [is_live, was_at_peak] = [last, peak].map(|instant| live_at(&[life], instant).len() as u64);
        let add = [1, is_live, is_live * life.request.bytes, was_at_peak * life.request.bytes];
        *row = std::array::from_fn(|index| row[index] + add[index]);
    }
    for site in &counter_set.sites {
        let read::Frame::Python { line, .. } = site.stack[0] else { panic!("the frame has changed its kind") };
        for share in &site.shares {
            let row = [share.allocs, share.live_blocks, share.live_bytes, share.at_peak_bytes];
            found.insert((line, share.category.unwrap()), row);
        }
    }
    assert_eq!(found, expected);

    assert_same_histories(model, lives, counter_set);

    // Each interval shows the final categories of the blocks that were live when it was highest.
    let elapsed_ns = model.instants[last].0;
    let interval_ns = read::Timeline::interval_ns(elapsed_ns);
    let timeline = counter_set.timeline.categories(elapsed_ns, by_category(&now), by_category(&at_peak)).unwrap();
    for (index, found) in timeline.into_iter().enumerate() {
        let first_at = |index: usize| model.instants.partition_point(|(at_ns, _)| *at_ns < index as u64 * interval_ns);
        let highest = peak_of(lives, first_at(index).saturating_sub(1)..first_at(index + 1).max(1));
        let expected = if first_at(index + 1) == 0 { Vec::new() } else { live_at(lives, highest) };
        assert_eq!(found, by_category(&expected), "interval {index}");
    }
}

/// A stretch ends with an allocation, a step or a failure, so it may have any of the frees since its last allocation.
fn assert_same_histories(model: &Model, lives: &[&Life], counter_set: &read::CounterSet) {
    let made = |allocs: u64| lives.get(allocs as usize - 1).unwrap().made;
    let next_made = |allocs: u64| lives.get(allocs as usize).map_or(model.instants.len(), |life| life.made);
    assert!(!counter_set.stretches.is_empty() || model.instants.last().unwrap().1 > 1);
    for site in &counter_set.sites {
        let read::Frame::Python { line, .. } = site.stack[0] else { panic!("the frame has changed its kind") };
        let own: Vec<&Life> = lives.iter().copied().filter(|life| life.request.line == line).collect();
        let held = |instant| bytes(&live_at(&own, instant));
        // The first recorded stretch can have been merged with one from before the site had a history.
        let first = site.history.iter().position(|held| held.most_bytes != 0).unwrap_or(usize::MAX);
        for (ends, found) in counter_set.stretches.windows(2).zip(site.history.iter().skip(1)).skip(first) {
            let (before, last) = (ends[0].allocs, ends[1].allocs);
            let (surely, perhaps) = (next_made(before) - 1..=made(last), made(before)..next_made(last));
            // A step that only frees has a stretch too, of which no instant is sure.
            let least = perhaps.clone().map(held).min().unwrap()..=surely.clone().map(held).min().unwrap_or(u64::MAX);
            let most = surely.map(held).max().unwrap_or(0)..=perhaps.map(held).max().unwrap();
            assert!(least.contains(&found.least_bytes) && most.contains(&found.most_bytes), "{found:?}");
            let at_end = |instant| (held(instant), live_at(&own, instant).len() as u64);
            assert!((made(last)..next_made(last)).map(at_end).any(|end| end == (found.last_bytes, found.last_blocks)));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 60, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn every_figure_equals_that_of_a_model_which_keeps_all_events(events in events()) {
        let folder = tempfile::tempdir().unwrap();
        let identity = Identity { token: Token(1), pid: 2, ppid: 3, rank: None, command: b"train\0", started_ns: 0 };
        let stats = StatsFile::create(folder.path().as_os_str().as_bytes().to_vec().leak(), &identity).unwrap();
        let model = play(Account::new(stats, &Machine, true).unwrap(), &events);
        let snapshot = StatsReader::open(&folder.path().join(identity.token.to_string())).unwrap().snapshot().unwrap();

        prop_assert_eq!(snapshot.header.steps + 1, model.instants.last().unwrap().1);
        for (ordinal, layer) in [0, 1].into_iter().flat_map(|ordinal| LAYERS.map(|layer| (ordinal, layer))) {
            let is_here = |request: &Request| (request.device, request.layer) == (ordinal, layer);
            let lives: Vec<&Life> = model.lives.iter().filter(|life| is_here(&life.request)).collect();
            if lives.is_empty() {
                continue;
            }
            let device = snapshot.devices.iter().find(|device| device.record.ordinal as u32 == ordinal).unwrap();
            let counter_set = device.counter_set(layer.name()).unwrap();
            assert_same(&model, &lives, counter_set);

            let failed = model.failures.iter().filter(|(request, _)| is_here(request));
            let live_then: Vec<u64> = failed.map(|&(_, instant)| bytes(&live_at(&lives, instant))).collect();
            for failure in &counter_set.failures {
                prop_assert!(live_then.contains(&failure.record.live_bytes));
                prop_assert_eq!(failure.holders.iter().map(|holder| holder.live_bytes).sum::<u64>(), failure.record.live_bytes);
                prop_assert_eq!(failure.record.categories.iter().sum::<u64>(), failure.record.live_bytes);
            }
        }
    }
}
