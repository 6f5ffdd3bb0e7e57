//! What NVML has said about one process on one card, in a fixed amount of memory.

use gpualloc_stats::layout::Kept;
use gpualloc_stats::read::Timeline;

const MOST_KEPT: usize = 2048;

#[derive(Default)]
pub struct Samples {
    /// When, and how many bytes. Neighbours are merged into the higher one.
    used: Vec<(u64, u64)>,
    pub latest_bytes: Option<u64>,
    /// `nvml` less what the process has taken, which is the level: `driver`, and what stream-ordered pools keep.
    pub unattributed: Steps,
    /// The card's other processes. The level is always 0.
    pub others: Steps,
    pub shares_host_memory: bool,
    /// `driver`'s live and peak bytes and the number of failures, at the last reading during which they stood still.
    pub sampled_at: Option<[u64; 3]>,
}

impl Samples {
    pub fn add(&mut self, at_ns: u64, bytes: u64) {
        if self.used.len() == MOST_KEPT {
            let interval_ns = Timeline::interval_ns(at_ns.saturating_sub(self.used[0].0));
            let together = |a: &(u64, u64), b: &(u64, u64)| a.0 / interval_ns == b.0 / interval_ns;
            self.used = self.used.chunk_by(together).filter_map(highest).collect();
        }
        self.used.push((at_ns, bytes));
        self.latest_bytes = Some(bytes);
    }

    /// For a reading of `nvml` during which the rest stood still.
    pub fn add_unattributed(&mut self, at_ns: u64, nvml_bytes: u64, driver_bytes: u64, kept: Kept) {
        let taken_bytes = driver_bytes.saturating_add(kept.most_bytes);
        // The result is too low by whatever the pools have released unseen, so that must be small beside it.
        let unknown_bytes = kept.most_bytes.saturating_sub(kept.least_bytes);
        if let Some(bytes) = nvml_bytes.checked_sub(taken_bytes).filter(|bytes| unknown_bytes <= bytes / 8) {
            self.unattributed.add(at_ns, taken_bytes, bytes);
        }
    }

    /// When, and how many bytes.
    pub fn peak(&self) -> Option<(u64, u64)> {
        highest(&self.used)
    }

    /// On the same intervals as a stats file's timelines.
    pub fn timeline(&self, started_ns: u64, elapsed_ns: u64) -> Vec<Option<u64>> {
        let interval_ns = Timeline::interval_ns(elapsed_ns);
        let mut values = vec![None; (elapsed_ns / interval_ns) as usize + 1];
        for &(at_ns, bytes) in &self.used {
            let value = &mut values[(at_ns.saturating_sub(started_ns).min(elapsed_ns) / interval_ns) as usize];
            *value = Some(bytes).max(*value);
        }
        values
    }
}

/// The highest sample, and of equal ones the first.
fn highest(samples: &[(u64, u64)]) -> Option<(u64, u64)> {
    samples.iter().rev().copied().max_by_key(|&(_, bytes)| bytes)
}

/// A figure that seldom changes.
#[derive(Default)]
pub struct Steps(Vec<Step>);

struct Step {
    first_ns: u64,
    last_ns: u64,
    /// Another figure that was constant during these samples. They apply only to instants at which it had this value.
    level: u64,
    bytes: u64,
}

impl Steps {
    pub fn add(&mut self, at_ns: u64, level: u64, bytes: u64) {
        match self.0.last_mut() {
            Some(step) if (step.level, step.bytes) == (level, bytes) => step.last_ns = at_ns,
            _ => self.0.push(Step { first_ns: at_ns, last_ns: at_ns, level, bytes }),
        }
        if self.0.len() > MOST_KEPT {
            let mut keep = false;
            self.0.retain(|_| {
                keep = !keep;
                keep
            });
        }
    }

    /// The bytes of the nearest sample at this level, and how many nanoseconds away it is.
    ///
    /// A lone sample above its neighbours is passed over: NVML shows a block a moment before its hook counts it.
    pub fn nearest(&self, at_ns: u64, level: u64) -> Option<(u64, u64)> {
        let is_lone_rise = |index: usize, step: &Step| {
            let neighbours = [index.wrapping_sub(1), index + 1].into_iter().filter_map(|index| self.0.get(index));
            step.first_ns == step.last_ns
                && neighbours.map(|other| other.bytes).max().is_some_and(|most| most < step.bytes)
        };
        let steady =
            self.0.iter().enumerate().filter(|&(index, step)| !is_lone_rise(index, step)).map(|(_, step)| step);
        let distance = |step: &&Step| step.first_ns.saturating_sub(at_ns).max(at_ns.saturating_sub(step.last_ns));
        steady.filter(|step| step.level == level).min_by_key(distance).map(|step| (step.bytes, distance(&step)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_week_of_samples_keeps_its_spike_in_a_fixed_room() {
        let (mut samples, second) = (Samples::default(), 1_000_000_000);
        (0..604_800).for_each(|at| samples.add(at * second, if at == 1234 { 9 } else { 1 }));
        assert!(samples.used.len() <= MOST_KEPT);
        assert_eq!(samples.peak(), Some((1234 * second, 9)));
        assert_eq!(samples.timeline(0, 604_800 * second).into_iter().max(), Some(Some(9)));
    }

    #[test]
    fn what_pools_keep_is_not_context_and_what_they_may_have_released_says_nothing() {
        let context = |least_bytes| {
            let mut samples = Samples::default();
            samples.add_unattributed(0, 1300, 100, Kept { least_bytes, most_bytes: 900 });
            samples.unattributed.nearest(0, 1000)
        };
        assert_eq!([900, 0].map(context), [Some((300, 0)), None]);
    }

    #[test]
    fn the_nearest_step_is_found_on_either_side() {
        let mut steps = Steps::default();
        [(10, 1), (50, 1), (60, 2), (70, 2)].into_iter().for_each(|(at, bytes)| steps.add(at, 0, bytes));
        assert_eq!([0, 54, 56, 99].map(|at| steps.nearest(at, 0)), [(1, 10), (1, 4), (2, 4), (2, 29)].map(Some));
    }

    #[test]
    fn a_sample_says_nothing_of_an_instant_at_another_level() {
        let mut steps = Steps::default();
        [(10, 100), (20, 200)].into_iter().for_each(|(at, level)| steps.add(at, level, 1));
        assert_eq!([100, 150].map(|level| steps.nearest(20, level)), [Some((1, 10)), None]);
    }

    #[test]
    fn a_sample_taken_in_the_middle_of_an_allocation_is_passed_over() {
        for blip in 0..3 {
            let mut steps = Steps::default();
            (0..3).for_each(|at| steps.add(at, 0, if at == blip { 9 } else { 1 }));
            assert_eq!(steps.nearest(blip, 0), Some((1, 1)));
        }
    }
}
