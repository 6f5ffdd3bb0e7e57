//! Decides when a search runs, so that all of them take a small part of a run.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use gpualloc_account::Tracker;
use gpualloc_model::{Category, Layer, Occasion};
use gpualloc_stats::write::Lock;

use crate::process::{self, PerProcess, settings};

/// Searches that nobody has asked for may take this part of the run, and this much more.
const PART_OF_RUN: u64 = 250;
const ALLOWANCE_NS: u64 = 10_000_000;
/// So many failures are always searched. A program that catches more spends at most this part of its time on them.
const FIRST_FAILURES: u32 = 8;
const PART_FOR_FAILURES: u64 = 20;
/// A floor has moved if it is this much higher than at any search, or lower than at the last by this part.
const RISE_BYTES: u64 = 256 << 10;
const FALL_PART: u64 = 16;
/// By this round a leak stands out from what any round leaves.
const TELLING_ROUND: u64 = 8;

static SCHEDULES: PerProcess<[Lock<Schedule>; Layer::ALL.len()]> = PerProcess::new();
/// By layer: the last request that has been taken up.
static ANSWERED: [AtomicU64; Layer::ALL.len()] = [const { AtomicU64::new(0) }; Layer::ALL.len()];

#[derive(Clone, Copy, PartialEq)]
pub enum Trigger {
    /// Each of these three has the count of its rounds so far. A pile's rounds are allocations.
    Step(u64),
    Pass(u64),
    Pile(u64),
    Backward,
    Evaluation,
    Request,
    Failure,
}

impl Trigger {
    pub fn occasion(self) -> Occasion {
        match self {
            Self::Step(_) | Self::Pass(_) | Self::Pile(_) => Occasion::Round,
            Self::Backward => Occasion::Backward,
            Self::Evaluation => Occasion::Evaluation,
            Self::Request => Occasion::Request,
            Self::Failure => Occasion::Failure,
        }
    }
}

/// Whether gpualloc has asked for a search that has not begun. It is cheap enough for every operation.
#[inline(always)]
pub fn is_asked(layer: Layer) -> bool {
    let asked = process::current().map_or(0, |process| process.keepers_asked());
    asked != 0 && ANSWERED.get(layer as usize).is_some_and(|answered| answered.load(Relaxed) != asked)
}

/// A trigger for which this says yes counts as used.
pub fn is_due(tracker: &Tracker, layer: Layer, trigger: Trigger) -> bool {
    if trigger == Trigger::Request {
        ANSWERED.get(layer as usize).inspect(|answered| answered.store(tracker.process.keepers_asked(), Relaxed));
    }
    let Some(schedule) = schedule(tracker, layer).filter(|_| settings::get().is_some_and(|it| it.keepers)) else {
        return false;
    };
    let live_bytes = || {
        let all_bytes = tracker.live_bytes(layer, None);
        // Blocks that have a category are a model being loaded or run, and no pile.
        let is_explained = || tracker.live_bytes(layer, Some(Category::Other)) < all_bytes / 4 * 3;
        if matches!(trigger, Trigger::Pile(_)) && layer == Layer::Torch && is_explained() { 0 } else { all_bytes }
    };
    schedule.lock().is_due(trigger, || tracker.process.now_ns(), live_bytes)
}

pub fn searched(tracker: &Tracker, layer: Layer, trigger: Trigger, took_ns: u64, cut_short: bool) {
    schedule(tracker, layer).inspect(|schedule| schedule.lock().searched(trigger, took_ns, cut_short));
}

fn schedule(tracker: &Tracker, layer: Layer) -> Option<&'static Lock<Schedule>> {
    SCHEDULES.of(tracker)?.get(layer as usize)
}

#[derive(Default)]
struct Schedule {
    began_ns: Option<u64>,
    spent_ns: u64,
    spent_on_failures_ns: u64,
    failures: u32,
    /// After one that was cut short, no search is exempt from the budget.
    was_cut_short: bool,
    had_backward: bool,
    had_evaluation: bool,
    steps: Floor,
    passes: Floor,
    pile: Floor,
}

/// As of the searches after one kind of round.
#[derive(Default)]
struct Floor {
    round: u64,
    last_bytes: u64,
    highest_bytes: u64,
}

impl Schedule {
    fn is_due(&mut self, trigger: Trigger, now_ns: impl Fn() -> u64, live_bytes: impl Fn() -> u64) -> bool {
        let began_ns = *self.began_ns.get_or_insert_with(&now_ns);
        let elapsed_ns = || now_ns().saturating_sub(began_ns);
        // The first search of each kind is exempt from the budget, or a short run would have none.
        let (spent_ns, was_cut_short) = (self.spent_ns, self.was_cut_short);
        let is_affordable =
            |is_first| (is_first && !was_cut_short) || spent_ns <= elapsed_ns() / PART_OF_RUN + ALLOWANCE_NS;
        let once = |had: &mut bool| !*had && is_affordable(true) && !core::mem::replace(had, true);
        let (floor, round) = match trigger {
            Trigger::Request => return true,
            Trigger::Failure => {
                return self.failures < FIRST_FAILURES || self.spent_on_failures_ns <= elapsed_ns() / PART_FOR_FAILURES;
            }
            Trigger::Backward => return once(&mut self.had_backward),
            Trigger::Evaluation => return once(&mut self.had_evaluation),
            Trigger::Step(round) => (&mut self.steps, round),
            Trigger::Pass(round) => (&mut self.passes, round),
            Trigger::Pile(round) => (&mut self.pile, round),
        };
        if round < floor.round.saturating_mul(2)
            || !is_affordable(floor.round == 0 || (floor.round < TELLING_ROUND && round >= TELLING_ROUND))
        {
            return false;
        }
        let bytes = live_bytes();
        let has_moved =
            bytes >= floor.highest_bytes + RISE_BYTES || bytes < floor.last_bytes - floor.last_bytes / FALL_PART;
        let is_due = bytes > 0 && (has_moved || (floor.round == 0 && !matches!(trigger, Trigger::Pile(_))));
        if is_due {
            *floor = Floor { round, last_bytes: bytes, highest_bytes: floor.highest_bytes.max(bytes) };
        }
        is_due
    }

    fn searched(&mut self, trigger: Trigger, took_ns: u64, cut_short: bool) {
        match trigger {
            Trigger::Request => {}
            Trigger::Failure => {
                (self.failures, self.spent_on_failures_ns) =
                    (self.failures.saturating_add(1), self.spent_on_failures_ns + took_ns)
            }
            _ => (self.spent_ns, self.was_cut_short) = (self.spent_ns + took_ns, self.was_cut_short || cut_short),
        }
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use super::*;

    /// The steps, of 100 ms each, after which a search runs.
    fn searched_steps(steps: u64, took_ms: u64, floor: impl Fn(u64) -> u64) -> Vec<u64> {
        let mut schedule = Schedule::default();
        let is_searched = |&step: &u64| {
            let is_due = schedule.is_due(Trigger::Step(step), || step * 100_000_000, || floor(step));
            if is_due {
                schedule.searched(Trigger::Step(step), took_ms * 1_000_000, took_ms > 200);
            }
            is_due
        };
        (1..=steps).filter(is_searched).collect()
    }

    #[test]
    fn a_steady_floor_is_searched_once_and_a_rising_one_at_ever_longer_intervals() {
        assert_eq!(searched_steps(100, 1, |_| 1 << 30), [1]);
        assert_eq!(searched_steps(100, 1, |step| step << 20), [1, 2, 4, 8, 16, 32, 64]);
        assert_eq!(searched_steps(100, 1, |step| if step < 50 { 2 << 30 } else { 1 << 30 }), [1, 50]);
    }

    #[test]
    fn slow_searches_stay_under_half_a_percent_of_a_run() {
        for (steps, took_ms) in [(600, 60), (600, 220), (36_000, 220)] {
            let spent_ms = searched_steps(steps, took_ms, |step| step << 20).len() as u64 * took_ms;
            assert!(spent_ms * 200 < steps * 100 || spent_ms <= 2 * took_ms, "{spent_ms} ms in {steps} steps");
        }
    }
}
