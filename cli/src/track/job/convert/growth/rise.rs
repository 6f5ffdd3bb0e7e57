//! Decides whether what a site held through a run is growth, as opposed to loading, one long pass, or a cache that
//! fills.
//!
//! The evidence is its floor: the least that it held in each stretch. Growth is a floor that rises again and again, as
//! fast lately as before, above all that it reached earlier, and until the run ends or it is released all at once.

use gpualloc_stats::layout::{Held, Progress};

use super::history::{Clock, Stretch, join};
use super::window::{FEWEST_RISES, Window};

/// A site that has gained nothing for longer than this, and for ten times as long as it rose, has stopped.
const IDLE_NS: u64 = 60_000_000_000;
/// Blocks that pile up while nothing is freed could be a model being loaded. They are growth only if they have one
/// size, and are this many and come for this long or until a failure. Fewer suffice if they are most of a full card.
const PILE_BLOCKS: u64 = 32;
const PILE_NS: u64 = 1_000_000_000;

#[derive(Clone, Copy)]
pub struct Run {
    /// Now, or the instant of a failure.
    pub end: Progress,
    pub failed: bool,
    /// The request that failed came from a site that had been served again and again.
    pub failed_in_loop: bool,
    pub peak_bytes: u64,
}

#[derive(Clone, Copy)]
pub struct Subject {
    /// How many blocks it must gain where no step or pass shows that there is a loop. None if that never suffices.
    pub blocks_without_passes: Option<u64>,
    /// Its blocks are not the activations and temporaries of a model, which vary with the batch.
    pub lasting: bool,
    /// Its stack shows that it loads something, so its blocks may pile up without any loop of the program's.
    pub loads: bool,
    /// What it asked for, if its request is the one that failed.
    pub requested_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Rise {
    pub grown_bytes: u64,
    pub blocks: u64,
    pub bytes_per_step: Option<f64>,
    pub bytes_per_s: f64,
    /// The start of the stretch in which it began, but for the time, which is estimated within that stretch.
    pub since: Progress,
    pub released: bool,
    /// How many blocks the process freed meanwhile, where nothing else shows that there is a loop.
    pub frees: Option<u64>,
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
    Clock::ALL.into_iter().find_map(|clock| floors(clock).or_else(|| ceilings(clock)))
}

struct Series<'a> {
    history: &'a [Stretch],
    points: Vec<Stretch>,
    clock: Clock,
    run: Run,
    subject: Subject,
}

impl Series<'_> {
    fn find(&self) -> Option<Rise> {
        let top = self.points.iter().enumerate().rev().max_by_key(|(_, point)| point.floor_bytes())?.0;
        let mut kept: Vec<u64> = self.points[..=top].iter().map(Stretch::floor_bytes).collect();
        (0..top).rev().for_each(|index| kept[index] = kept[index].min(kept[index + 1]));
        let rises: Vec<usize> = (1..=top).filter(|&index| kept[index] > kept[index - 1]).collect();

        let window = |skipped: usize| {
            let first = *rises.get(skipped)?;
            let indexes = [first - 1].into_iter().chain(rises[skipped..].iter().copied());
            let mut levels: Vec<_> = indexes.map(|index| (self.points[index].from, kept[index])).collect();
            // A block that was to be replaced by a larger one would have been the next rise.
            let replaced = self.subject.requested_bytes.filter(|_| self.points[top].held.last_blocks <= 2);
            levels.extend(replaced.filter(|bytes| *bytes > kept[top]).map(|bytes| (self.run.end, bytes)));
            let noise_bytes = (first..=top).map(|index| self.points[index].floor_bytes() - kept[index]).max()?;
            let (before, points) = self.points[..=top].split_at(first);
            Some(Window { before, points, levels, noise_bytes })
        };
        (0..rises.len()).find_map(|skipped| {
            let whole = window(skipped)?;
            let grows = whole.rises() >= FEWEST_RISES && self.repeats(&whole);
            let released = (grows && self.keeps_pace(&whole) && self.is_new(&whole)).then(|| self.ending(&whole))??;
            self.measure(&window(skipped + whole.rises_before_pause(self.clock))?, released)
        })
    }

    fn measure(&self, window: &Window, released: bool) -> Option<Rise> {
        let (gain, span) = (window.gain() as f64, window.span(self.clock).max(1) as f64);

        // A floor is what a stretch began with, so the first and last stretch have gained more than their floors show.
        let (top, (before, level_before)) = (window.top(), window.levels[0]);
        let usual =
            |from, to| (gain / span * self.clock.between(from, to) as f64).max(gain / (window.rises() - 1) as f64);
        let at_start = ((window.first().1 - level_before) as f64).min(2.0 * usual(before, window.first().0));
        let at_top = self
            .points
            .iter()
            .filter(|point| point.to.allocs >= top.to.allocs && point.floor_bytes() == top.floor_bytes());
        let last = at_top.map(|point| point.held).max_by_key(|held| held.last_bytes)?;
        let at_end = (last.last_bytes.saturating_sub(top.floor_bytes()) as f64).min(usual(top.from, top.to));
        let bytes_per_ns = gain / window.span_ns().max(1) as f64;
        // The stretch of the first rise can be long, and hold all that the program did before its loop.
        let began_ns = window.first().0.at_ns.saturating_sub((at_start / bytes_per_ns) as u64);
        Some(Rise {
            grown_bytes: (at_start + (top.floor_bytes() - window.first().1) as f64 + at_end).round() as u64,
            blocks: last.last_blocks,
            bytes_per_step: (self.clock == Clock::Steps).then_some(gain / span),
            bytes_per_s: bytes_per_ns * 1e9,
            since: Progress { at_ns: began_ns.max(before.at_ns), ..before },
            released,
            frees: (self.clock == Clock::Allocs && !window.is_replacement() && !self.is_pile(window))
                .then(|| window.frees()),
        })
    }

    /// There are too many rises for chance, and they come from a loop.
    fn repeats(&self, window: &Window) -> bool {
        let (rises, few) = (window.rises(), if self.run.failed { FEWEST_RISES } else { 5 });
        if window.is_replacement() {
            let is_loop = self.clock != Clock::Allocs || self.subject.lasting;
            return is_loop && window.noise_bytes == 0 && (rises >= 8 || rises >= few && window.is_regular());
        }
        let steady = window.noise_bytes <= window.gain() / 4;
        if self.clock != Clock::Allocs {
            return steady && rises >= few;
        }
        let is_pile = self.is_pile(window);
        let blocks = if is_pile { window.top().held.last_blocks } else { window.blocks_gained() };
        let is_loop = is_pile || window.frees() >= rises as u64 / 2;
        steady && is_loop && rises >= 6 && self.subject.blocks_without_passes.is_some_and(|least| blocks >= least)
    }

    fn is_pile(&self, window: &Window) -> bool {
        // Its next block was still due when the loop failed, whichever of the loop's lines asked last.
        let is_due = Clock::Allocs.between(window.last().0, self.run.end) <= 2 * window.longest_gap(Clock::Allocs);
        let are_many = window.blocks_gained() >= PILE_BLOCKS;
        let fills_card = self.run.failed_in_loop && is_due && (are_many || window.gain() >= self.run.peak_bytes / 2);
        let lasts = are_many && window.span_ns() >= PILE_NS;
        let is_even = window.has_one_size() && window.gain() >= window.last().1 / 2;
        (fills_card || lasts) && is_even && !self.subject.loads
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
            let allowed = if released { window.span(clock) * 2 / 3 } else { window.span(clock).div_ceil(4) };
            clock.between(last, end) <= allowed.max(next_gap(window.longest_gap(clock)))
        };
        let idle_ns = end.at_ns.saturating_sub(last.at_ns);
        let in_time = self.clock == Clock::Steps || released || idle_ns < IDLE_NS.max(10 * window.span_ns());
        let mut coarser = Clock::ALL.into_iter().take_while(|clock| *clock != self.clock);
        (recent(self.clock) && (released || coarser.all(recent)) && in_time).then_some(released)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    /// For a site that has as many blocks after each step as `blocks` says. The first step ends at `first_s`, and each
    /// of the others takes a second.
    fn rise_of(first_s: u64, blocks: impl Iterator<Item = u64>) -> Rise {
        let (mut from, mut least_bytes, mut history) = (Progress::default(), 0, Vec::new());
        for (steps, last_blocks) in (1..).zip(blocks) {
            let at_ns = (first_s + steps - 1) * SECOND;
            let (to, last_bytes) = (Progress { allocs: 10 * steps, steps, at_ns, ..from }, 1000 * last_blocks);
            let held = Held { least_bytes, most_bytes: last_bytes, last_bytes, last_blocks };
            history.push(Stretch { from, to, held });
            (from, least_bytes) = (to, last_bytes);
        }
        let run = Run { end: from, failed: false, failed_in_loop: false, peak_bytes: least_bytes };
        find(&history, run, Subject { blocks_without_passes: None, lasting: true, loads: false, requested_bytes: None })
            .unwrap()
    }

    #[test]
    fn the_time_before_the_loop_is_no_part_of_growth() {
        assert_eq!(rise_of(600, 1..40).since.at_ns.div_ceil(1000), 599 * SECOND / 1000);
    }

    #[test]
    fn blocks_that_a_line_made_long_before_move_neither_the_start_nor_the_rate() {
        let rise = rise_of(1, [1, 2].into_iter().chain([3; 28]).chain(4..34));
        assert_eq!((rise.since.at_ns.div_ceil(1000), rise.bytes_per_step), (30 * SECOND / 1000, Some(1000.0)));
        assert_eq!(rise.grown_bytes, 30_000);
    }
}
