//! Keeps the times at which steps ended in a fixed room: the first steps, the latest, and some from all through the run.

use super::stats_file::StatsFile;
use crate::field;
use crate::layout::{Id, StepEnd, words};

/// These add up to the slots of `Header::step_ends`.
const FIRST: u64 = 16;
const SPREAD: u64 = 32;
const LATEST: u64 = 16;

impl StatsFile {
    pub fn end_step(&self, end: StepEnd) {
        for slot in slots(end.step) {
            self.mapping.rewrite(field!(Header.step_ends) + slot as usize * words::<StepEnd>(), end);
        }
        self.set(Id::HEADER, field!(Header.steps), end.step);
    }
}

/// They follow from the step's number alone, so no lock is needed.
fn slots(step: u64) -> impl Iterator<Item = u64> {
    let first = step.checked_sub(1).filter(|slot| *slot < FIRST);
    let spread = spread_slot(step).map(|slot| FIRST + slot);
    [first, spread, Some(FIRST + SPREAD + step % LATEST)].into_iter().flatten()
}

/// Whenever the run has doubled, so has the distance between the steps that are kept. Each new one takes the slot of
/// the oldest that is not a multiple of the new distance.
fn spread_slot(mut step: u64) -> Option<u64> {
    while step > SPREAD {
        let distance = step.checked_next_power_of_two()? / SPREAD;
        if !step.is_multiple_of(distance) {
            return None;
        }
        step -= distance * SPREAD / 2 + distance / 2;
    }
    step.checked_sub(1)
}

#[cfg(test)]
#[allow(clippy::indexing_slicing)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::layout::Header;

    fn kept_after(steps: u64) -> BTreeSet<u64> {
        let mut table = Header::default().step_ends;
        for step in 1..=steps {
            slots(step).for_each(|slot| table.as_flattened_mut()[slot as usize].step = step);
        }
        table.as_flattened().iter().map(|end| end.step).filter(|step| *step > 0).collect()
    }

    #[test]
    fn a_short_run_keeps_every_step() {
        for steps in 0..=48 {
            assert_eq!(kept_after(steps), (1..=steps).collect());
        }
    }

    #[test]
    fn a_long_run_keeps_its_first_and_latest_steps_and_evenly_spaced_ones() {
        assert_eq!(kept_after(4096), (1..=16).chain((128..=4096).step_by(128)).chain(4081..=4096).collect());
    }
}
