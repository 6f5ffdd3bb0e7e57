//! What a site held in each stretch of a run, and the clocks by which stretches are compared.

use gpualloc_report::total;
use gpualloc_stats::layout::{Held, Progress};

#[derive(Clone, Copy)]
pub struct Stretch {
    pub from: Progress,
    pub to: Progress,
    pub held: Held,
}

impl Stretch {
    /// The least that the site held.
    pub fn floor_bytes(&self) -> u64 {
        self.held.least_bytes
    }
}

/// What tells one round of a loop from the next.
#[derive(Clone, Copy, PartialEq)]
pub enum Clock {
    Steps,
    Passes,
    Allocs,
}

impl Clock {
    /// The coarsest first.
    pub const ALL: [Self; 3] = [Self::Steps, Self::Passes, Self::Allocs];

    pub fn read(self, at: Progress) -> u64 {
        match self {
            Self::Steps => at.steps,
            Self::Passes => at.steps.saturating_add(at.passes),
            Self::Allocs => at.allocs,
        }
    }

    pub fn between(self, from: Progress, to: Progress) -> u64 {
        self.read(to).saturating_sub(self.read(from))
    }
}

/// What a site has lost since then, if it was still losing in the later half of that time. The activations of one early
/// backward pass also fall steadily, but not for long.
pub fn steady_fall(history: &[Stretch], since: Progress) -> u64 {
    let later = &history[history.partition_point(|one| one.to.allocs <= since.allocs)..];
    let highest = later.iter().take(3).enumerate().max_by_key(|(_, one)| one.floor_bytes());
    let later = &later[highest.map_or(0, |(index, _)| index)..];
    let (Some(first), Some(last)) = (later.first(), later.last()) else { return 0 };
    let middle = first.from.allocs.midpoint(last.to.allocs);
    let late_falls =
        later.windows(2).filter(|pair| pair[1].floor_bytes() < pair[0].floor_bytes() && pair[1].to.allocs > middle);
    let steady = late_falls.count() >= 2 && later.is_sorted_by(|a, b| a.floor_bytes() >= b.floor_bytes());
    if steady { first.floor_bytes() - last.floor_bytes() } else { 0 }
}

/// Makes one stretch of those that begin at the same reading of the clock.
pub fn join(history: &[Stretch], clock: Clock) -> Vec<Stretch> {
    let both = |first: Stretch, second: Stretch| {
        let least_bytes = first.held.least_bytes.min(second.held.least_bytes);
        let most_bytes = first.held.most_bytes.max(second.held.most_bytes);
        Stretch { from: first.from, to: second.to, held: Held { least_bytes, most_bytes, ..second.held } }
    };
    let groups = history.chunk_by(|a, b| clock.read(a.from) == clock.read(b.from));
    groups.filter_map(|group| group.iter().copied().reduce(both)).collect()
}

/// Several sites' histories as one. There must be at least one.
pub fn sum(histories: &[&[Stretch]]) -> Vec<Stretch> {
    let at = |(index, stretch): (usize, &Stretch)| {
        let sum = |figure: fn(&Held) -> u64| {
            total(histories.iter().filter_map(|history| history.get(index)).map(|one| figure(&one.held)))
        };
        let held = Held {
            least_bytes: sum(|held| held.least_bytes),
            most_bytes: sum(|held| held.most_bytes),
            last_bytes: sum(|held| held.last_bytes),
            last_blocks: sum(|held| held.last_blocks),
        };
        Stretch { held, ..*stretch }
    };
    histories[0].iter().enumerate().map(at).collect()
}
