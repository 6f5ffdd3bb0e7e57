//! Decides whether what a site held through a run is growth, as opposed to loading, one long pass, or a cache that
//! fills.
//!
//! The evidence is its floor: the least that it held in each stretch. Growth is a floor that rises again and again, as
//! fast lately as before, above all that it reached earlier, and until the run ends or it is released all at once.

use gpualloc_stats::layout::{Held, Progress};

/// A site that has gained nothing for longer than this, and for ten times as long as it rose, has stopped.
const IDLE_NS: u64 = 60_000_000_000;
/// Blocks that pile up while nothing is freed could be a model being loaded. They are growth only if they are this
/// many, all of one size, and either come for this long or fill the card.
const PILE_BLOCKS: u64 = 32;
const PILE_NS: u64 = 1_000_000_000;

#[derive(Clone, Copy)]
pub struct Stretch {
    pub from: Progress,
    pub to: Progress,
    pub held: Held,
}

#[derive(Clone, Copy)]
pub struct Run {
    /// Now, or the instant of a failure.
    pub end: Progress,
    pub failed: bool,
    pub peak_bytes: u64,
}

#[derive(Clone, Copy)]
pub struct Subject {
    /// How many blocks it must gain where no step or pass shows that there is a loop. None if that never suffices.
    pub blocks_without_passes: Option<u64>,
    /// Its blocks are not the activations and temporaries of a model, which vary with the batch.
    pub lasting: bool,
    /// What it asked for, if its request is the one that failed.
    pub requested_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Rise {
    pub grown_bytes: u64,
    pub blocks: u64,
    pub bytes_per_step: Option<f64>,
    pub bytes_per_s: f64,
    pub since: Progress,
    pub released: bool,
    /// How many blocks the process freed meanwhile, where nothing else shows that there is a loop.
    pub frees: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Clock {
    Steps,
    Passes,
    Allocs,
}

impl Clock {
    fn read(self, at: Progress) -> u64 {
        match self {
            Self::Steps => at.steps,
            Self::Passes => at.steps.saturating_add(at.passes),
            Self::Allocs => at.allocs,
        }
    }

    fn between(self, from: Progress, to: Progress) -> u64 {
        self.read(to).saturating_sub(self.read(from))
    }
}

pub fn find(history: &[Stretch], run: Run, subject: Subject) -> Option<Rise> {
    let search = |clock, points: Vec<Stretch>| Series { history, points, clock, run, subject }.find();
    let floors = |clock| search(clock, join(history, clock));
    // A block that is freed before its larger successor is made has no floor.
    let ceilings = |clock| {
        let active = join(history, clock).into_iter().filter(|one| one.held.most_bytes > 0);
        let as_floor = |Stretch { to, held, .. }| {
            let bytes = held.most_bytes;
            Stretch { from: to, to, held: Held { least_bytes: bytes, last_bytes: bytes, last_blocks: 1, ..held } }
        };
        let single = subject.lasting && history.iter().all(|one| one.held.last_blocks <= 1);
        single.then(|| search(clock, active.map(as_floor).collect()))?
    };
    let clocks = [Clock::Steps, Clock::Passes, Clock::Allocs];
    clocks.into_iter().find_map(|clock| floors(clock).or_else(|| ceilings(clock)))
}

/// What a site has lost since then, if it was still losing in the later half of that time. The activations of one early
/// backward pass also fall steadily, but not for long.
pub fn steady_fall(history: &[Stretch], since: Progress) -> u64 {
    let later = &history[history.partition_point(|one| one.to.allocs <= since.allocs)..];
    let highest = later.iter().take(3).enumerate().max_by_key(|(_, one)| bytes(one));
    let later = &later[highest.map_or(0, |(index, _)| index)..];
    let (Some(first), Some(last)) = (later.first(), later.last()) else { return 0 };
    let middle = first.from.allocs.midpoint(last.to.allocs);
    let late_falls = later.windows(2).filter(|pair| bytes(&pair[1]) < bytes(&pair[0]) && pair[1].to.allocs > middle);
    let steady = late_falls.count() >= 2 && later.is_sorted_by(|a, b| bytes(a) >= bytes(b));
    if steady { bytes(first) - bytes(last) } else { 0 }
}

fn bytes(stretch: &Stretch) -> u64 {
    stretch.held.least_bytes
}

/// Makes one stretch of those that begin at the same reading of the clock.
fn join(history: &[Stretch], clock: Clock) -> Vec<Stretch> {
    let both = |first: Stretch, second: Stretch| {
        let least_bytes = first.held.least_bytes.min(second.held.least_bytes);
        let most_bytes = first.held.most_bytes.max(second.held.most_bytes);
        Stretch { from: first.from, to: second.to, held: Held { least_bytes, most_bytes, ..second.held } }
    };
    let groups = history.chunk_by(|a, b| clock.read(a.from) == clock.read(b.from));
    groups.filter_map(|group| group.iter().copied().reduce(both)).collect()
}

struct Series<'a> {
    history: &'a [Stretch],
    points: Vec<Stretch>,
    clock: Clock,
    run: Run,
    subject: Subject,
}

/// A part of a series that begins with a rise and ends at the series' top.
struct Window<'a> {
    /// The points before its first rise, and those from there on.
    before: &'a [Stretch],
    points: &'a [Stretch],
    /// When the level that it never again fell below was raised, and that level. The first is the level before.
    levels: Vec<(Progress, u64)>,
    /// How far a point stood above that level, at most.
    noise_bytes: u64,
}

impl Window<'_> {
    fn rises(&self) -> usize {
        self.levels.len() - 1
    }

    fn first(&self) -> (Progress, u64) {
        self.levels[1]
    }

    fn last(&self) -> (Progress, u64) {
        self.levels[self.rises()]
    }

    /// Without the first rise, which can include what was loaded before the loop began.
    fn gain(&self) -> u64 {
        self.last().1 - self.first().1
    }

    fn top(&self) -> Stretch {
        self.points[self.points.len() - 1]
    }

    fn blocks_gained(&self) -> u64 {
        self.top().held.last_blocks.saturating_sub(self.points[0].held.last_blocks)
    }

    /// Its blocks become larger, and not more.
    fn is_replacement(&self) -> bool {
        self.blocks_gained() < (self.rises() as u64 / 4).max(2)
    }

    fn frees(&self) -> u64 {
        self.last().0.frees.saturating_sub(self.first().0.frees)
    }

    fn span(&self, clock: Clock) -> u64 {
        clock.between(self.first().0, self.last().0)
    }

    fn span_ns(&self) -> u64 {
        self.last().0.at_ns.saturating_sub(self.first().0.at_ns)
    }

    /// Each rise adds as much as the one before, or multiplies by as much. Batches of random sizes do neither.
    fn is_regular(&self) -> bool {
        let pairs = || self.levels[1..].windows(2).map(|pair| (pair[0].1 as f64, pair[1].1 as f64));
        let alike = |values: Vec<f64>| values.iter().all(|value| (value / values[0] - 1.0).abs() < 0.02);
        alike(pairs().map(|(low, high)| high - low).collect()) || alike(pairs().map(|(low, high)| high / low).collect())
    }
}

impl Series<'_> {
    fn find(&self) -> Option<Rise> {
        let top = self.points.iter().enumerate().rev().max_by_key(|(_, point)| bytes(point))?.0;
        let mut kept: Vec<u64> = self.points[..=top].iter().map(bytes).collect();
        (0..top).rev().for_each(|index| kept[index] = kept[index].min(kept[index + 1]));
        let rises: Vec<usize> = (1..=top).filter(|&index| kept[index] > kept[index - 1]).collect();

        (0..rises.len()).find_map(|skipped| {
            let first = rises[skipped];
            let indexes = [first - 1].into_iter().chain(rises[skipped..].iter().copied());
            let mut levels: Vec<_> = indexes.map(|index| (self.points[index].from, kept[index])).collect();
            // A block that was to be replaced by a larger one would have been the next rise.
            let replaced = self.subject.requested_bytes.filter(|_| self.points[top].held.last_blocks <= 2);
            levels.extend(replaced.filter(|bytes| *bytes > kept[top]).map(|bytes| (self.run.end, bytes)));
            let noise_bytes = (first..=top).map(|index| bytes(&self.points[index]) - kept[index]).max()?;
            let (before, points) = self.points[..=top].split_at(first);
            self.judge(&Window { before, points, levels, noise_bytes })
        })
    }

    fn judge(&self, window: &Window) -> Option<Rise> {
        let grows = window.rises() >= 3 && self.repeats(window) && self.keeps_pace(window) && self.is_new(window);
        let released = grows.then(|| self.ending(window))??;
        let (gain, span) = (window.gain() as f64, window.span(self.clock).max(1) as f64);

        // A floor is what a stretch began with, so the first and last stretch have gained more than their floors show.
        let (top, (before, level_before)) = (window.top(), window.levels[0]);
        let usual =
            |from, to| (gain / span * self.clock.between(from, to) as f64).max(gain / (window.rises() - 1) as f64);
        let at_start = ((window.first().1 - level_before) as f64).min(2.0 * usual(before, window.first().0));
        let at_top = self.points.iter().filter(|point| point.to.allocs >= top.to.allocs && bytes(point) == bytes(&top));
        let last = at_top.map(|point| point.held).max_by_key(|held| held.last_bytes)?;
        let at_end = (last.last_bytes.saturating_sub(bytes(&top)) as f64).min(usual(top.from, top.to));
        Some(Rise {
            grown_bytes: (at_start + (bytes(&top) - window.first().1) as f64 + at_end).round() as u64,
            blocks: last.last_blocks,
            bytes_per_step: (self.clock == Clock::Steps).then_some(gain / span),
            bytes_per_s: gain / (window.span_ns().max(1) as f64 / 1e9),
            since: before,
            released,
            frees: (self.clock == Clock::Allocs && !window.is_replacement() && !self.is_pile(window))
                .then(|| window.frees()),
        })
    }

    /// There are too many rises for chance, and they come from a loop.
    fn repeats(&self, window: &Window) -> bool {
        let (rises, blocks, few) = (window.rises(), window.blocks_gained(), if self.run.failed { 3 } else { 5 });
        let without_passes = self.subject.blocks_without_passes;
        if window.is_replacement() {
            let is_loop = self.clock != Clock::Allocs || self.subject.lasting;
            return is_loop && window.noise_bytes == 0 && (rises >= 8 || rises >= few && window.is_regular());
        }
        let steady = window.noise_bytes <= window.gain() / 4;
        if self.clock != Clock::Allocs {
            return steady && rises >= few;
        }
        let is_loop = window.frees() >= rises as u64 / 2 || self.is_pile(window);
        steady && is_loop && rises >= 6 && without_passes.is_some_and(|least| blocks >= least)
    }

    fn is_pile(&self, window: &Window) -> bool {
        let mut sizes = window.points.iter().map(|point| point.held.last_bytes / point.held.last_blocks.max(1));
        let (first, lasts) = (sizes.next(), self.subject.requested_bytes.is_some() || window.span_ns() >= PILE_NS);
        window.blocks_gained() >= PILE_BLOCKS && lasts && sizes.all(|size| Some(size) == first)
    }

    /// A cache that is filling slows down, and noise has its rises all at the end.
    fn keeps_pace(&self, window: &Window) -> bool {
        let (start, half) = (window.first().0, window.span(self.clock) / 2);
        let early = window.levels[1..].iter().take_while(|(at, _)| self.clock.between(start, *at) <= half);
        let part = (early.last().map_or(0, |(_, level)| level - window.first().1)) as f64 / window.gain() as f64;
        let beyond_chance = window.noise_bytes == 0 && (window.rises() >= 8 || self.run.failed);
        part <= 0.7 && (part >= 0.125 || beyond_chance)
    }

    /// It is not one more round of something that rises and falls, and it covers enough of the run to matter.
    fn is_new(&self, window: &Window) -> bool {
        let long = window.span(self.clock) >= self.clock.read(self.run.end) / 3;
        let height = |point: &Stretch| if long { point.held.least_bytes } else { point.held.most_bytes };
        let earlier_bytes = window.before.iter().map(height).max().unwrap_or(0);
        let large = window.blocks_gained().max(window.rises() as u64) >= 8 && window.gain() >= self.run.peak_bytes / 10;
        window.last().1.saturating_sub(earlier_bytes) >= window.gain().div_ceil(4) && (long || large || self.run.failed)
    }

    /// Whether it was released. None if it stopped, or ebbed as activations do in a backward pass.
    fn ending(&self, window: &Window) -> Option<bool> {
        let (last, end, top) = (window.last().0, self.run.end, window.top());
        let height = |bytes: u64| 1.0 - top.held.least_bytes.saturating_sub(bytes) as f64 / window.gain() as f64;
        let later = || self.points.iter().filter(|point| point.from.allocs > top.from.allocs);
        let released = later().any(|point| height(point.held.least_bytes) < 0.5);
        let after_top = self.history.iter().filter(|stretch| stretch.from.allocs >= top.from.allocs);
        let halfway = after_top.filter(|stretch| (0.1..0.7).contains(&height(stretch.held.last_bytes))).count();
        if released && (self.run.failed || halfway > 1) {
            return None;
        }
        // A block that doubles is replaced half as often each time.
        let next_gap =
            |gap: u64| if window.is_replacement() && window.is_regular() { gap.saturating_mul(2) } else { gap };
        let recent = |clock: Clock| {
            let gaps = window.levels[1..].windows(2).map(|pair| clock.between(pair[0].0, pair[1].0));
            let allowed = if released { window.span(clock) * 2 / 3 } else { window.span(clock).div_ceil(4) };
            clock.between(last, end) <= allowed.max(next_gap(gaps.max().unwrap_or(0)))
        };
        let idle_ns = end.at_ns.saturating_sub(last.at_ns);
        let in_time = self.clock == Clock::Steps || released || idle_ns < IDLE_NS.max(10 * window.span_ns());
        let clocks = [Clock::Steps, Clock::Passes, Clock::Allocs].into_iter();
        let mut coarser = clocks.take_while(|clock| *clock != self.clock);
        (recent(self.clock) && (released || coarser.all(recent)) && in_time).then_some(released)
    }
}
