//! The figures of a part of a site's history in which its floor rose.

use gpualloc_stats::layout::Progress;

use super::history::{Clock, Stretch};

pub const FEWEST_RISES: usize = 3;
/// PyTorch gives a request a block that is larger by up to this much, rather than split it.
const UNSPLIT_BYTES: u64 = 1 << 20;

/// A part of a series that begins with a rise and ends at the series' top.
pub struct Window<'a> {
    /// The points before its first rise, and those from there on.
    pub before: &'a [Stretch],
    pub points: &'a [Stretch],
    /// When the level that it never again fell below was raised, and that level. The first is the level before.
    pub levels: Vec<(Progress, u64)>,
    /// How far a point stood above that level, at most.
    pub noise_bytes: u64,
}

impl Window<'_> {
    pub fn rises(&self) -> usize {
        self.levels.len() - 1
    }

    pub fn first(&self) -> (Progress, u64) {
        self.levels[1]
    }

    pub fn last(&self) -> (Progress, u64) {
        self.levels[self.rises()]
    }

    /// Without the first rise, which can include what was loaded before the loop began.
    pub fn gain(&self) -> u64 {
        self.last().1 - self.first().1
    }

    pub fn top(&self) -> Stretch {
        self.points[self.points.len() - 1]
    }

    pub fn blocks_gained(&self) -> u64 {
        self.top().held.last_blocks.saturating_sub(self.points[0].held.last_blocks)
    }

    /// Its blocks become larger, and not more.
    pub fn is_replacement(&self) -> bool {
        self.blocks_gained() < (self.rises() as u64 / 4).max(2)
    }

    pub fn frees(&self) -> u64 {
        self.last().0.frees.saturating_sub(self.first().0.frees)
    }

    pub fn span(&self, clock: Clock) -> u64 {
        clock.between(self.first().0, self.last().0)
    }

    pub fn longest_gap(&self, clock: Clock) -> u64 {
        self.levels[1..].windows(2).map(|pair| clock.between(pair[0].0, pair[1].0)).max().unwrap_or(0)
    }

    pub fn span_ns(&self) -> u64 {
        self.last().0.at_ns.saturating_sub(self.first().0.at_ns)
    }

    /// Each rise adds as much as the one before, or multiplies by as much. Batches of random sizes do neither.
    pub fn is_regular(&self) -> bool {
        let pairs = || self.levels[1..].windows(2).map(|pair| (pair[0].1 as f64, pair[1].1 as f64));
        let alike = |values: Vec<f64>| values.iter().all(|value| (value / values[0] - 1.0).abs() < 0.02);
        alike(pairs().map(|(low, high)| high - low).collect()) || alike(pairs().map(|(low, high)| high / low).collect())
    }

    /// Every stretch added blocks of one size, where a model has tensors of several. The last block does not count, since
    /// it can be given all that a pool has left.
    pub fn has_one_size(&self) -> bool {
        let added = |pair: &[Stretch]| {
            let (from, to) = (pair[0].held, pair[1].held);
            to.last_bytes.saturating_sub(from.last_bytes).checked_div(to.last_blocks.saturating_sub(from.last_blocks))
        };
        let sizes = || self.points.windows(2).rev().skip(1).filter_map(added);
        let range = sizes().min().zip(sizes().max());
        range.is_some_and(|(least, most)| most - least <= UNSPLIT_BYTES.min(least / 2))
    }

    /// How many of the first rises are no part of the growth: they are small, and a long pause follows them.
    pub fn rises_before_pause(&self, clock: Clock) -> usize {
        let gap = |rise: usize| clock.between(self.levels[rise].0, self.levels[rise + 1].0);
        let is_pause = |&rise: &usize| {
            let is_long = (rise + 1..self.rises()).all(|later| gap(later) < gap(rise) / 4);
            is_long && gap(rise) >= self.span(clock) / 4 && self.levels[rise].1 - self.first().1 <= self.gain() / 4
        };
        (1..=self.rises().saturating_sub(FEWEST_RISES)).rfind(is_pause).unwrap_or(0)
    }
}
