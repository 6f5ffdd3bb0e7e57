//! Decides when a training step has ended.
//!
//! An iteration in which several optimizers step is one step, and so is one in which an optimizer steps once for each
//! shard of the parameters, as under DeepSpeed. It ends with the update that came last in the iteration before.
//! A program that calls `gpualloc_step` decides for itself.

use gpualloc_account::Tracker;
use gpualloc_account::map::{Map, mix};
use gpualloc_stats::write::Lock;

use crate::process::PerProcess;

static STEPS: PerProcess<Lock<Steps>> = PerProcess::new();

/// One call of an optimizer's `step`.
pub struct Update {
    pub optimizer: u64,
    /// Stands for the parameters that the optimizer had in this call.
    pub parameters: u64,
    /// How many backward passes had begun by then.
    pub backward_passes: u64,
    /// It is a new optimizer after an earlier one has gone, as when training resumes.
    pub replaces_another: bool,
}

#[derive(Default)]
struct Steps {
    by_program: bool,
    /// The optimizers that have stepped in this iteration, each with its count of backward passes.
    optimizers: Map<u64>,
    /// A key for each update of this iteration, made of its optimizer and its parameters.
    updates: Map<()>,
    latest: u64,
    /// The update that ends an iteration, or 0 if the first will.
    closing: u64,
    /// This iteration has been counted.
    counted: bool,
}

pub fn ended_by_program(tracker: &Tracker) -> Option<()> {
    let is_new = STEPS.of(tracker)?.lock().by_program();
    (0..u32::from(is_new)).for_each(|_| tracker.end_step());
    Some(())
}

pub fn ended_by_optimizer(tracker: &Tracker, update: &Update) -> Option<()> {
    let ended = STEPS.of(tracker)?.lock().by_optimizer(update);
    (0..ended).for_each(|_| tracker.end_step());
    Some(())
}

impl Steps {
    /// The first call comes after an optimizer has already counted that step.
    fn by_program(&mut self) -> bool {
        core::mem::replace(&mut self.by_program, true) || !self.counted
    }

    /// Gives how many steps have ended.
    fn by_optimizer(&mut self, update: &Update) -> u32 {
        if self.by_program {
            return 0;
        }
        let key = mix(mix(0, update.optimizer), update.parameters);
        let is_repeat = self.updates.get(key).is_some();
        // New parameters after a backward pass have replaced the old ones. Without one, they are the next shard.
        let has_new_gradients =
            self.optimizers.get(update.optimizer).is_some_and(|then| then != update.backward_passes);
        let mut ended = 0;
        if update.replaces_another || is_repeat || has_new_gradients {
            // It joined after the update that had been ending the iterations, and now steps alone: a new stage.
            let began_stage = key == self.latest && ![0, key].contains(&self.closing);
            ended += u32::from(!self.counted || began_stage);
            (self.closing, self.counted) = (if is_repeat && !update.replaces_another { self.latest } else { 0 }, false);
            self.optimizers.clear();
            self.updates.clear();
        }
        self.optimizers.replace(update.optimizer, update.backward_passes);
        self.updates.replace(key, ());
        self.latest = key;
        if !self.counted && [0, key].contains(&self.closing) {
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
            _ => steps.by_optimizer(&Update {
                optimizer: call.to_ascii_lowercase().into(),
                parameters: 0,
                backward_passes: 0,
                replaces_another: call.is_ascii_uppercase(),
            }),
        });
        ended.scan(0, |sum, ended| Some(*sum + ended).inspect(|&new| *sum = new)).collect()
    }

    #[test]
    fn several_optimizers_in_one_iteration_are_one_step() {
        assert_eq!(counts("aaa"), [1, 2, 3]);
        assert_eq!(counts("ababab"), [1, 1, 1, 2, 2, 3]);
    }

    /// The steps that each update of one optimizer ends, given its parameters and the backward passes so far.
    fn ended_by<const N: usize>(updates: [(u64, u64); N]) -> [u32; N] {
        let mut steps = Steps::default();
        updates.map(|(parameters, backward_passes)| {
            steps.by_optimizer(&Update { optimizer: 1, parameters, backward_passes, replaces_another: false })
        })
    }

    #[test]
    fn a_call_for_each_shard_is_one_step_but_new_parameters_lose_none() {
        assert_eq!(ended_by([(1, 1), (2, 1), (1, 2), (2, 2), (1, 3), (2, 3)]), [1, 0, 0, 1, 0, 1]);
        assert_eq!(ended_by([(1, 1), (1, 2), (2, 3), (3, 4), (3, 5)]), [1; 5]);
    }

    #[test]
    fn no_step_is_lost_when_an_optimizer_is_replaced_or_stops() {
        assert_eq!(counts("aaBb"), [1, 2, 3, 4]);
        assert_eq!(counts("abaaa"), [1, 1, 1, 3, 4]);
        assert_eq!(counts("aabbb"), [1, 2, 2, 4, 5]);
        assert_eq!(counts("aabbcc"), [1, 2, 2, 4, 4, 6]);
    }

    #[test]
    fn a_program_that_ends_its_own_steps_is_not_counted_twice() {
        assert_eq!(counts("!!"), [1, 2]);
        assert_eq!(counts("a!a!"), [1, 1, 1, 2]);
    }
}
