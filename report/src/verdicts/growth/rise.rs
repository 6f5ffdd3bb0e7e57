//! Measures how a site's floor rose. `rules` decides what that means.

use super::rounds::{Point, Rounds};
use crate::format::Progress;

pub struct Rise {
    pub rounds: Rounds,
    pub points: Vec<Point>,
    /// For each point, the least that the site held from there on.
    kept_bytes: Vec<u64>,
    kept_blocks: Vec<u64>,
    /// The points at which `kept_bytes` rose. There are at least two.
    rises: Vec<usize>,
}

impl Rise {
    /// None unless it rose more than once. The first rise says nothing, since it has all that was made at the start.
    pub fn of(rounds: Rounds, points: &[Point]) -> Option<Self> {
        let kept_bytes = least_from_each(points.iter().map(|point| point.floor_bytes));
        let rises: Vec<usize> = (1..points.len()).filter(|&index| kept_bytes[index] > kept_bytes[index - 1]).collect();
        (rises.len() >= 2).then(|| {
            let kept_blocks = least_from_each(points.iter().map(|point| point.floor_blocks));
            Self { rounds, points: points.to_vec(), kept_bytes, kept_blocks, rises }
        })
    }

    pub fn count(&self) -> usize {
        self.rises.len()
    }

    pub fn first(&self) -> usize {
        self.rises[0]
    }

    pub fn last(&self) -> usize {
        self.rises[self.rises.len() - 1]
    }

    /// The last point at which it had gained no more than half.
    pub fn halfway(&self) -> usize {
        self.kept_bytes.partition_point(|&bytes| bytes <= self.kept_bytes[self.first()] + self.gain_bytes() / 2) - 1
    }

    pub fn start_of(&self, point: usize) -> Progress {
        self.points[point].from
    }

    /// The rounds from the first rise to the last.
    pub fn span(&self) -> u64 {
        self.rounds.between(self.start_of(self.first()), self.start_of(self.last()))
    }

    pub fn longest_gap(&self) -> u64 {
        let gap = |pair: &[usize]| self.rounds.between(self.start_of(pair[0]), self.start_of(pair[1]));
        self.rises.windows(2).map(gap).max().unwrap_or(0)
    }

    /// Since the first rise.
    pub fn gain_bytes(&self) -> u64 {
        self.gain_since(self.first())
    }

    pub fn gain_since(&self, point: usize) -> u64 {
        self.kept_bytes[self.last()] - self.kept_bytes[point]
    }

    /// What it gained in the later half of its rounds.
    pub fn late_gain_bytes(&self) -> u64 {
        let start = self.start_of(self.first());
        let is_early = |&&rise: &&usize| self.rounds.between(start, self.start_of(rise)) <= self.span() / 2;
        self.rises.iter().rfind(is_early).map_or(0, |&rise| self.gain_since(rise))
    }

    /// By how many times it grew from [`halfway`](Self::halfway) on.
    pub fn late_factor(&self) -> f64 {
        self.kept_bytes[self.last()] as f64 / self.kept_bytes[self.halfway()] as f64
    }

    /// The most that outlived a round and was given back later.
    pub fn returned_bytes(&self) -> u64 {
        self.points.iter().zip(&self.kept_bytes).map(|(point, kept)| point.floor_bytes - kept).max().unwrap_or(0)
    }

    pub fn returned_blocks(&self) -> u64 {
        self.points.iter().zip(&self.kept_blocks).map(|(point, kept)| point.floor_blocks - kept).max().unwrap_or(0)
    }

    pub fn blocks(&self) -> u64 {
        self.points[self.points.len() - 1].last_blocks
    }

    pub fn blocks_since(&self, point: usize) -> u64 {
        self.kept_blocks[self.points.len() - 1] - self.kept_blocks[point]
    }

    /// Its blocks became more, and not only larger.
    pub fn adds_blocks(&self) -> bool {
        self.blocks_since(self.halfway()) > 0
    }

    /// The mean size of the blocks that each point added. The last is left out, since a pool that is nearly full can
    /// give a block all that it has left.
    pub fn block_sizes(&self) -> impl Iterator<Item = u64> + Clone {
        self.points[self.first()..].windows(2).rev().skip(1).filter_map(|pair| {
            let added_bytes = pair[1].last_bytes.saturating_sub(pair[0].last_bytes);
            added_bytes.checked_div(pair[1].last_blocks.saturating_sub(pair[0].last_blocks))
        })
    }

    /// The gain, with the part of the first rise that was at the usual rate, and with what the last point added.
    pub fn grown_bytes(&self) -> u64 {
        let usual = |point: &Point| {
            let share = self.rounds.between(point.from, point.to) as f64 / self.span().max(1) as f64;
            (self.gain_bytes() as f64 * share.max(1.0 / (self.count() - 1) as f64)) as u64
        };
        let (first, end) = (self.first(), &self.points[self.points.len() - 1]);
        let first_bytes = self.kept_bytes[first] - self.kept_bytes[first - 1];
        let at_start = first_bytes.min(usual(&self.points[first - 1]).saturating_mul(2));
        let is_whole = self.rounds.between(end.from, end.to) == 0 && self.rounds == Rounds::Steps;
        let at_end = if is_whole { 0 } else { end.last_bytes.saturating_sub(end.floor_bytes).min(usual(end)) };
        self.gain_bytes().saturating_add(at_start).saturating_add(at_end)
    }

    /// The rise from which rates are measured, so that they are those of late.
    fn recent(&self) -> usize {
        self.rises.iter().copied().rfind(|&rise| rise <= self.halfway()).unwrap_or(self.first())
    }

    pub fn bytes_per_round(&self) -> u64 {
        let rounds = self.rounds.between(self.start_of(self.recent()), self.start_of(self.last()));
        (self.gain_since(self.recent()) as f64 / rounds.max(1) as f64).round() as u64
    }

    pub fn bytes_per_s(&self) -> f64 {
        let seconds = self.start_of(self.last()).at_s - self.start_of(self.recent()).at_s;
        self.gain_since(self.recent()) as f64 / seconds.max(1e-9)
    }

    /// The point before the first rise can hold all that the program did before its loop, so the rate dates the start.
    pub fn since_s(&self) -> f64 {
        let lasted_s = self.grown_bytes() as f64 / self.bytes_per_s();
        (self.start_of(self.last()).at_s - lasted_s).max(self.start_of(self.first() - 1).at_s)
    }
}

fn least_from_each(values: impl Iterator<Item = u64>) -> Vec<u64> {
    let mut least: Vec<u64> = values.collect();
    for index in (1..least.len()).rev() {
        least[index - 1] = least[index - 1].min(least[index]);
    }
    least
}
