//! Decides when a try has run for long enough.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use gpualloc_report::findings::OutOfMemory;
use gpualloc_report::{Layer, Report, Warning, WarningCode, wording};

use super::outcome::{Ending, Outcome, WHAT_A_STEP_IS};
use super::program::Program;
use super::question::Length;
use super::seen::Seen;
use super::trial::{Setup, Trial};
use super::{hang, host};
use crate::track::job::Detail;

const POLL_EVERY: Duration = Duration::from_millis(40);
/// Only a full report has the failures, and that takes longer to make.
const FULL_REPORT_EVERY: Duration = Duration::from_secs(3);
/// A program that skips each batch which does not fit would run for ever. One that dies of the error ends
/// sooner than this.
const PATIENCE_AFTER_FAILURE_S: f64 = 15.0;

/// A program that has taken no step by then, or by half of `--timeout`, may be about to run for days.
const PATIENCE_WITHOUT_STEPS: Duration = Duration::from_secs(60);

/// A job that has taken this many steps, and has not ended, is taken to go on as it began.
const MOST_STEPS: u64 = 2_000;
/// With PyTorch, sim/python/gpualloc_sim/steps.py decides, and sooner than this while an optimizer steps.
const MOST_PYTORCH_STEPS: u64 = 100_000;

/// None if the try is no longer wanted, or would differ from a run of its own.
pub fn watch(
    setup: &Setup,
    trial: &Trial,
    program: &mut Program,
    is_unwanted: &mut dyn FnMut() -> bool,
) -> Result<Option<Outcome>> {
    let (mut monitor, machine) = (program.monitor(), program.machine.clone());
    let (mut checked_at, mut ran_out_at_s) = (Instant::now(), None);
    let patience = PATIENCE_WITHOUT_STEPS.min(setup.question.timeout / 2);
    let (mut advise_at, mut has_named_python) = (Some(patience), false);
    let ending = loop {
        program.listen(POLL_EVERY);
        if is_unwanted() {
            program.end_try();
            return Ok(None);
        }
        let is_due = checked_at.elapsed() >= FULL_REPORT_EVERY;
        let report = monitor.report(if is_due { Detail::Everything } else { Detail::Totals }, None);
        checked_at = if is_due { Instant::now() } else { checked_at };
        let seen = Seen::read(machine.folder(), &report);
        let last_failure_s = OutOfMemory::of(&report).map(|found| found.failure.at_s);
        ran_out_at_s = ran_out_at_s.or(last_failure_s);
        if advise_at.take_if(|at| report.duration_s >= at.as_secs_f64() && has_unseen_steps(&report, &seen)).is_some() {
            trial.progress.say(format_args!("no step so far; {WHAT_A_STEP_IS}"));
        }
        if let Some(warning) = monitor.unknown_python() {
            if !std::mem::replace(&mut has_named_python, true) {
                trial.progress.say(&warning.message);
            }
            // It may yet end by itself or call `gpualloc.step()`, so it gets as long as any program without steps.
            if report.duration_s >= patience.as_secs_f64() && seen.steps == 0 && !has_unseen_steps(&report, &seen) {
                bail!("no answer, since no step can be seen in this Python; call gpualloc.step() after each of yours");
            }
        }
        trial.progress.show(seen.steps, report.duration_s);
        let engine = program.engine.clone().and_told(machine.folder());
        if program.reap() || program.differs() {
            break Ending::ByItself;
        } else if engine.refusal.is_some() || (engine.is_ready && seen.steps == 0) {
            break Ending::OnEnginesWord;
        } else if has_run_enough(trial.length, &seen) {
            break Ending::AfterItsSteps;
        } else if let Some(held_bytes) = host::exhausting_bytes() {
            break Ending::ForTheHost(held_bytes);
        } else if is_due && ran_out_at_s.is_some_and(|at_s| report.duration_s > at_s + PATIENCE_AFTER_FAILURE_S) {
            break Ending::AfterRunningOut { again: last_failure_s > ran_out_at_s };
        } else if report.duration_s >= setup.question.timeout.as_secs_f64() {
            break Ending::AtTimeout(hang::python_stack(&report, machine.folder()));
        }
    };
    // Once the others have been killed, it cannot be told which had failed by themselves.
    let seen = Seen::read(machine.folder(), &monitor.report(Detail::Everything, None));
    program.end_try();
    if program.differs() {
        return Ok(None);
    }
    if ending != Ending::ByItself {
        let when = if ending == Ending::OnEnginesWord {
            "its start".to_owned()
        } else {
            wording::count(seen.steps as usize, "step")
        };
        let message = format!("gpualloc fit ended it after {when}");
        monitor.warn(Warning::new(WarningCode::EndedByFit, message));
    }
    let mut report = monitor.report(Detail::Everything, Some(program.exit.unwrap_or_default()));
    for process in report.processes.iter_mut().filter(|process| process.command.ends_with(&program.first_words[1..])) {
        process.command.splice(process.command.len() + 1 - report.command.len().., report.command[1..].iter().cloned());
    }
    let engine = program.engine.clone().and_told(machine.folder());
    Ok(Some(Outcome { ending, report, seen, engine, output: String::from_utf8_lossy(&program.tail).into_owned() }))
}

fn has_run_enough(length: Length, seen: &Seen) -> bool {
    match length.steps() {
        Some(steps) => seen.steps >= if seen.starting.is_empty() { steps } else { steps.max(MOST_STEPS) },
        None if seen.is_enough => true,
        None => {
            seen.steps >= if seen.evidence.values().any(|one| one.has_steps) { MOST_PYTORCH_STEPS } else { MOST_STEPS }
        }
    }
}

/// It works on a card with something other than PyTorch, and has not told of a step.
fn has_unseen_steps(report: &Report, seen: &Seen) -> bool {
    let main_layer = report.usages_by_need().first().and_then(|fullest| fullest.usage.main_layer());
    main_layer.is_some_and(|(layer, _)| *layer != Layer::TORCH) && seen.steps == 0
}
