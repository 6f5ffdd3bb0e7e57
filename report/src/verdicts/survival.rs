//! Decides whether a program outlived a failed allocation, from what it did afterwards.
//!
//! A dying program can take any time over its clean-up, and can allocate in it. Where nothing shows that it went on,
//! it is not said to have.

use std::path::Path;

use crate::format::{Failure, JoinedUsage, Process, Report};

/// Clean-up allocates a few times, or once for each tensor that it saves.
const MOST_CLEAN_UP_ALLOCS: u64 = 1000;

pub fn survived(report: &Report, joined: JoinedUsage, failure: &Failure) -> bool {
    ended_well(report, joined.process, failure) || trained_on(joined.process, failure) || worked_on(joined, failure)
}

/// Only the command's exit status is known, and a shell can hide a death: `python train.py | tee log` exits 0.
fn ended_well(report: &Report, process: &Process, failure: &Failure) -> bool {
    report.succeeded() && (is_the_command(report, process) || failure.later_allocs != Some(0))
}

/// A script's process has its interpreter in front of the command's words.
fn is_the_command(report: &Report, process: &Process) -> bool {
    let Some((program, arguments)) = report.command.split_first() else { return false };
    let own_program = process.command.strip_suffix(arguments).and_then(<[String]>::last);
    own_program.is_some_and(|own| Path::new(own).file_name() == Path::new(program).file_name())
}

/// The step that failed does not count, since an exception ends it too.
fn trained_on(process: &Process, failure: &Failure) -> bool {
    process.steps.zip(failure.step).is_some_and(|(ended, failed)| ended > failed)
}

/// For a program without steps. One that has ended may have saved many tensors as it died, but it had made them all
/// before the failure.
fn worked_on(joined: JoinedUsage, failure: &Failure) -> bool {
    let later = failure.later_allocs.unwrap_or(0);
    let all = joined.usage.layers.get(&failure.layer).and_then(|counter| counter.allocs).unwrap_or(0);
    later > MOST_CLEAN_UP_ALLOCS && (joined.process.running || later > all.saturating_sub(later))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::{Counter, Exit, Layer, Usage, made_up};

    /// The failure comes in step 5, after 2,000 allocations.
    #[derive(Clone, Copy)]
    struct Run {
        command: &'static str,
        exit_code: Option<i32>,
        steps: u64,
        later_allocs: u64,
        later_s: f64,
    }

    const DIED: Run = Run { command: "./train.py -v", exit_code: Some(1), steps: 4, later_allocs: 0, later_s: 0.0 };

    fn survives(run: Run) -> bool {
        let words = |line: &str| line.split(' ').map(str::to_owned).collect();
        let failure = Failure { step: Some(5), later_allocs: Some(run.later_allocs), ..made_up::failure(1, 1) };
        let counter = Counter { allocs: Some(2000 + run.later_allocs), ..Counter::default() };
        let usage = Usage {
            layers: [(Layer::TORCH, counter)].into(),
            last_alloc_s: Some(1.0 + run.later_s),
            ..Usage::default()
        };
        let process = Process {
            command: words("python3 ./train.py -v"),
            running: run.exit_code.is_none(),
            steps: Some(run.steps),
            ..Process::default()
        };
        let exit = run.exit_code.map(|code| Exit { code: Some(code), signal: None });
        let report = Report { command: words(run.command), exit, ..Report::default() };
        let joined = JoinedUsage { process: &process, usage: &usage, device: None };
        survived(&report, joined, &failure)
    }

    #[test]
    fn clean_up_is_no_survival_however_long_it_takes() {
        for (later_allocs, later_s) in [(0, 0.0), (1, 2.0), (1500, 3600.0)] {
            assert!(!survives(Run { later_allocs, later_s, ..DIED }));
        }
        assert!(!survives(Run { exit_code: None, later_allocs: 1, later_s: 3600.0, ..DIED }));
    }

    #[test]
    fn a_whole_later_step_is_survival_however_fast_it_comes() {
        assert_eq!([5, 6].map(|steps| survives(Run { steps, ..DIED })), [false, true]);
    }

    #[test]
    fn more_work_than_a_clean_up_does_is_survival() {
        assert!(survives(Run { later_allocs: 2001, ..DIED }));
        assert!(survives(Run { exit_code: None, later_allocs: 1500, ..DIED }));
    }

    #[test]
    fn a_shells_success_does_not_speak_for_a_program_that_did_nothing_more() {
        let succeeded = Run { exit_code: Some(0), ..DIED };
        assert!(survives(succeeded));
        assert!(!survives(Run { command: "./job.sh -v", ..succeeded }));
        assert!(survives(Run { command: "./job.sh -v", later_allocs: 1, ..succeeded }));
    }
}
