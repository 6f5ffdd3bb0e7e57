//! Decides when a training step has ended.
//!
//! An iteration in which several optimizers step is one step. It ends with the optimizer that came last in the
//! iteration before. A program that calls `gpualloc_step` decides for itself.

use gpualloc_account::Tracker;
use gpualloc_account::map::Map;
use gpualloc_stats::write::Lock;

use crate::process::PerProcess;

static STEPS: PerProcess<Lock<Steps>> = PerProcess::new();

#[derive(Default)]
struct Steps {
    by_program: bool,
    /// The optimizers that have stepped in this iteration.
    stepped: Map<()>,
    latest: u64,
    /// The one that ends an iteration, or 0 in the first.
    closing: u64,
    /// This iteration has been counted.
    counted: bool,
}

pub fn ended_by_program(tracker: &Tracker) -> Option<()> {
    let is_new = STEPS.of(tracker)?.lock().by_program();
    (0..u32::from(is_new)).for_each(|_| tracker.end_step());
    Some(())
}

/// `replaces_another` is for a new optimizer after an earlier one has gone, as when training resumes.
pub fn ended_by_optimizer(tracker: &Tracker, optimizer: u64, replaces_another: bool) -> Option<()> {
    let ended = STEPS.of(tracker)?.lock().by_optimizer(optimizer, replaces_another);
    (0..ended).for_each(|_| tracker.end_step());
    Some(())
}

impl Steps {
    /// The first call comes after an optimizer has already counted that step.
    fn by_program(&mut self) -> bool {
        core::mem::replace(&mut self.by_program, true) || !self.counted
    }

    /// Gives how many steps have ended.
    fn by_optimizer(&mut self, optimizer: u64, replaces_another: bool) -> u32 {
        if self.by_program {
            return 0;
        }
        let mut ended = 0;
        if replaces_another || self.stepped.get(optimizer).is_some() {
            ended += u32::from(!self.counted);
            (self.closing, self.counted) = (if replaces_another { 0 } else { self.latest }, false);
            self.stepped.clear();
        }
        self.stepped.replace(optimizer, ());
        self.latest = optimizer;
        if !self.counted && [0, optimizer].contains(&self.closing) {
            self.counted = true;
            ended += 1;
        }
        ended
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use super::*;

    /// The steps that have ended after each letter: an optimizer, a capital for one that replaces another, or `!` for
    /// the program's own call.
    fn counts(calls: &str) -> Vec<u32> {
        let mut steps = Steps::default();
        let ended = calls.bytes().map(|call| match call {
            b'!' => steps.by_program().into(),
            _ => steps.by_optimizer(call.to_ascii_lowercase().into(), call.is_ascii_uppercase()),
        });
        ended.scan(0, |sum, ended| Some(*sum + ended).inspect(|&new| *sum = new)).collect()
    }

    #[test]
    fn several_optimizers_in_one_iteration_are_one_step() {
        assert_eq!(counts("aaa"), [1, 2, 3]);
        assert_eq!(counts("ababab"), [1, 1, 1, 2, 2, 3]);
    }

    #[test]
    fn no_step_is_lost_when_an_optimizer_is_replaced_or_stops() {
        assert_eq!(counts("aaBb"), [1, 2, 3, 4]);
        assert_eq!(counts("abaaa"), [1, 1, 1, 3, 4]);
    }

    #[test]
    fn a_program_that_ends_its_own_steps_is_not_counted_twice() {
        assert_eq!(counts("!!"), [1, 2]);
        assert_eq!(counts("a!a!"), [1, 1, 1, 2]);
    }
}
