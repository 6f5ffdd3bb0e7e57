//! Divides a run into the rounds that it repeats, and gives what a site held in each.

use std::iter::repeat_n;
use std::ops::Range;

use crate::format::{Progress, SiteHistory};

/// What tells one round from the next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rounds {
    Steps,
    /// Of the outermost module.
    Passes,
    /// With neither of those, a program shows a loop by making blocks and freeing them again.
    Returns,
}

impl Rounds {
    pub fn between(self, from: Progress, to: Progress) -> u64 {
        let count = |read: fn(Progress) -> u64| read(to).saturating_sub(read(from));
        match self {
            Self::Steps => count(|at| at.steps),
            Self::Passes => count(|at| at.passes),
            Self::Returns => count(|at| at.process_allocs).min(count(|at| at.process_frees)),
        }
    }
}

/// What a site held from one moment to another.
#[derive(Clone, Copy, Debug, Default)]
pub struct Point {
    pub from: Progress,
    pub to: Progress,
    pub floor_bytes: u64,
    pub floor_blocks: u64,
    pub ceiling_bytes: u64,
    /// These two are as of `to`.
    pub last_bytes: u64,
    pub last_blocks: u64,
}

/// A point for each stretch. `ends` are the ends of the stretches, and `start` is where the first begins.
pub fn points(history: &SiteHistory, start: Progress, ends: &[Progress]) -> Vec<Point> {
    let held = history.held.iter().flat_map(|&[stretches, held @ ..]| repeat_n(held, stretches as usize));
    let bounds = [&start].into_iter().chain(ends).zip(ends);
    let point = |((&from, &to), [floor_bytes, floor_blocks, ceiling_bytes, last_bytes, last_blocks]): (_, [u64; 5])| {
        Point { from, to, floor_bytes, floor_blocks, ceiling_bytes, last_bytes, last_blocks }
    };
    bounds.zip(held.chain(std::iter::repeat([0; 5]))).map(point).collect()
}

/// Several sites as one.
pub fn sum<'a>(sites: impl IntoIterator<Item = &'a [Point]>) -> Vec<Point> {
    let mut sites = sites.into_iter();
    let mut sums = sites.next().unwrap_or_default().to_vec();
    for points in sites {
        for (sum, point) in sums.iter_mut().zip(points) {
            sum.floor_bytes = sum.floor_bytes.saturating_add(point.floor_bytes);
            sum.floor_blocks = sum.floor_blocks.saturating_add(point.floor_blocks);
            sum.ceiling_bytes = sum.ceiling_bytes.saturating_add(point.ceiling_bytes);
            sum.last_bytes = sum.last_bytes.saturating_add(point.last_bytes);
            sum.last_blocks = sum.last_blocks.saturating_add(point.last_blocks);
        }
    }
    sums
}

/// The stretches of a run that have one kind of round.
pub struct Period {
    pub rounds: Rounds,
    pub stretches: Range<usize>,
    pub end: Progress,
}

impl Period {
    /// A run's steps, then the passes after its last step, and then what follows its last pass. One step or one pass
    /// repeats nothing, so it belongs to the next period.
    pub fn all(start: Progress, ends: &[Progress], end: Progress) -> Vec<Self> {
        let starts: Vec<Progress> = [start].iter().chain(ends).take(ends.len()).copied().collect();
        let (mut periods, mut first) = (Vec::new(), 0);
        for rounds in [Rounds::Steps, Rounds::Passes] {
            if starts.get(first).is_some_and(|&from| rounds.between(from, end) >= 2) {
                let after = first + starts[first..].iter().take_while(|&&from| rounds.between(from, end) > 0).count();
                // A pass is counted as it begins, so the last one goes on to the end.
                let last = if rounds == Rounds::Steps { after } else { ends.len() };
                periods.push(Self { rounds, stretches: first..last, end });
                first = after;
            }
        }
        periods.push(Self { rounds: Rounds::Returns, stretches: first..ends.len(), end });
        periods
    }

    /// Joins the stretches that begin in one round, so that a floor leaves out all that a round takes and gives back.
    pub fn by_round(&self, stretches: &[Point]) -> Vec<Point> {
        let is_same_round =
            |a: &Point, b: &Point| self.rounds != Rounds::Returns && self.rounds.between(a.from, b.from) == 0;
        let join = |earlier: Point, later: Point| Point {
            from: earlier.from,
            floor_bytes: earlier.floor_bytes.min(later.floor_bytes),
            floor_blocks: earlier.floor_blocks.min(later.floor_blocks),
            ceiling_bytes: earlier.ceiling_bytes.max(later.ceiling_bytes),
            ..later
        };
        let rounds = stretches[self.stretches.clone()].chunk_by(is_same_round);
        let mut points: Vec<Point> = rounds.filter_map(|round| round.iter().copied().reduce(join)).collect();
        // What a step keeps shows only in the floor of the next one, so one more point stands for that.
        if let [.., before, last] = points[..]
            && self.rounds == Rounds::Steps
            && self.rounds.between(last.from, last.to) == 1
        {
            let floor_bytes = last.floor_bytes.saturating_add(last.last_bytes.saturating_sub(before.last_bytes));
            let floor_blocks = last.floor_blocks.saturating_add(last.last_blocks.saturating_sub(before.last_blocks));
            points.push(Point { from: last.to, floor_bytes, floor_blocks, ..last });
        }
        points
    }
}
