//! Starts a try's program, decides when it has run for long enough, and leaves none of its processes behind.

use std::io::{self, PipeReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail};
use gpualloc_report::findings::OutOfMemory;
use gpualloc_report::{Exit, Layer, Report, Warning, WarningCode, wording};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{self, Pid, Signal, WaitOptions};

use super::outcome::{Ending, Outcome, WHAT_A_STEP_IS};
use super::question::Length;
use super::seen::{self, Seen};
use super::trial::Trial;
use super::{hang, host};
use crate::protect;
use crate::simulate::Machine;
use crate::system::pids;
use crate::track::job::{self, Description, Detail, Monitor};
use crate::track::launch::{self, Recording, Tracking, signals};

const POLL_EVERY: Duration = Duration::from_millis(40);
/// Only a full report has the failures, and that takes longer to make.
const FULL_REPORT_EVERY: Duration = Duration::from_secs(3);
/// A program that skips each batch which does not fit would run for ever. One that dies of the error ends
/// sooner than this.
const PATIENCE_AFTER_FAILURE_S: f64 = 15.0;
/// A process that waits for a lost disk, or that has become another user's, cannot be killed.
const PATIENCE_WITH_KILLED: Duration = Duration::from_secs(30);
const OUTPUT_KEPT_BYTES: usize = 16 << 10;

/// A program that has taken no step by then, or by half of `--timeout`, may be about to run for days.
const PATIENCE_WITHOUT_STEPS: Duration = Duration::from_secs(60);

/// A job that has taken this many steps, and has not ended, is taken to go on as it began.
const MOST_STEPS: u64 = 2_000;

/// Set unless the user has set them.
const DEFAULTS: [(&str, &str); 2] = [
    // Output that is still in a buffer is lost when the try is ended.
    ("PYTHONUNBUFFERED", "1"),
    // Every try would show in the user's project as a run.
    ("WANDB_MODE", "disabled"),
];

/// For a process of its own, since it ends every child that the process has.
pub fn watch(trial: &Trial, is_unwanted: &dyn Fn() -> bool) -> Result<Outcome> {
    let (world, shape) = (trial.question.world, trial.machine_shape());
    let machines = trial.protection.scratch().path().join("machines");
    protect::remove_tree(&machines);
    let machine = Machine::open(shape.clone(), world, Some(machines.join(shape.folder_name())))?;
    machine.keep_free(trial.question.margin.bytes_of(shape.card.total_bytes))?;
    let description = Description::starting_now(&trial.words, true);
    let tracking = Tracking::prepare(&description, Recording::Keepers)?;

    let (reader, writer) = io::pipe()?;
    let mut command = command(trial, &tracking, &machine);
    let pending = trial.protection.apply(&mut command, Some(tracking.folder.path()), &machine)?;
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    job::adopt_orphans();
    let child = command.spawn().with_context(|| format!("cannot run {}", description.command[0]))?;
    drop(command);
    let mut program = Program { pid: Pid::from_child(&child), exit: None, output: Some(reader), tail: Vec::new() };
    let _serving = pending.serve()?;

    let mut monitor = Monitor::new(description, Some(tracking.folder.clone()), Some(machine.simulation()));
    let (mut checked_at, mut ran_out_at_s) = (Instant::now(), None);
    let patience = PATIENCE_WITHOUT_STEPS.min(trial.question.timeout / 2);
    let (mut advise_at, mut has_named_python) = (Some(patience), false);
    let ending = loop {
        program.listen(POLL_EVERY);
        if is_unwanted() {
            bail!("interrupted");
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
        if program.reap() {
            break Ending::ByItself;
        } else if has_run_enough(trial.length, &seen) {
            break Ending::AfterItsSteps;
        } else if let Some(held_bytes) = host::exhausting_bytes() {
            break Ending::ForTheHost(held_bytes);
        } else if is_due && ran_out_at_s.is_some_and(|at_s| report.duration_s > at_s + PATIENCE_AFTER_FAILURE_S) {
            break Ending::AfterRunningOut { again: last_failure_s > ran_out_at_s };
        } else if report.duration_s >= trial.question.timeout.as_secs_f64() {
            break Ending::AtTimeout(hang::python_stack(&report, machine.folder()));
        }
    };
    // Once the others have been killed, it cannot be told which had failed by themselves.
    let seen = Seen::read(machine.folder(), &monitor.report(Detail::Everything, None));
    program.end();
    if ending != Ending::ByItself {
        let message = format!("gpualloc fit ended it after {}", wording::count(seen.steps as usize, "step"));
        monitor.warn(Warning::new(WarningCode::EndedByFit, message));
    }
    let report = monitor.report(Detail::Everything, Some(program.exit.unwrap_or_default()));
    Ok(Outcome { ending, report, seen, output: String::from_utf8_lossy(&program.tail).into_owned() })
}

fn has_run_enough(length: Length, seen: &Seen) -> bool {
    match length.steps() {
        Some(steps) => seen.steps >= if seen.starting.is_empty() { steps } else { steps.max(MOST_STEPS) },
        None if seen.steps > 0 && seen.evidence.values().any(|one| one.is_enough) => true,
        // That Python has its own count, and may be shortening an epoch.
        None => seen.steps >= if seen.evidence.is_empty() { MOST_STEPS } else { 3 * MOST_STEPS },
    }
}

fn command(trial: &Trial, tracking: &Tracking, machine: &Machine) -> Command {
    let mut command = launch::command(&trial.words, Some(tracking), Some(&machine.simulation()));
    command.envs(DEFAULTS.into_iter().filter(|(name, _)| env::var_os(name).is_none())).envs([hang::variable()]);
    // Each try has a new machine, and cuDNN's answers hold for all of them.
    command.env(gpualloc_sim_cudnn::FOLDER_VARIABLE, trial.protection.lasting_folder());
    command.env(seen::SUCCESSES_VARIABLE, machine.folder().join(seen::SUCCESSES_FILE));
    command.envs((trial.length == Length::WholeJob).then_some((seen::WHOLE_JOB_VARIABLE, "1")));
    command.envs(trial.setting.and_then(|it| it.split_once('=')).map(|(name, value)| (name, value.trim_matches('\''))));
    // It chooses among the real cards, and would hide the simulated ones.
    command.env_remove("CUDA_VISIBLE_DEVICES").process_group(0);
    let prepare = || {
        signals::restore_write_signals();
        Ok(process::set_parent_process_death_signal(Some(Signal::KILL))?)
    };
    // SAFETY: it makes only calls that are safe after a fork.
    unsafe { command.pre_exec(prepare) };
    command
}

/// It works on a card with something other than PyTorch, and has not told of a step.
fn has_unseen_steps(report: &Report, seen: &Seen) -> bool {
    let main_layer = report.usages_by_need().first().and_then(|fullest| fullest.usage.main_layer());
    main_layer.is_some_and(|(layer, _)| *layer != Layer::TORCH) && seen.steps == 0
}

/// The command and all that descends from it.
struct Program {
    pid: Pid,
    exit: Option<Exit>,
    /// None once it is closed.
    output: Option<PipeReader>,
    tail: Vec<u8>,
}

impl Program {
    /// Takes in its output for this long, or until there can be no more.
    fn listen(&mut self, time: Duration) {
        let until = Instant::now() + time;
        let mut chunk = [0; 1 << 16];
        while let Some(left) = until.checked_duration_since(Instant::now()) {
            let Some(output) = &mut self.output else { return thread::sleep(left) };
            let left = Timespec::try_from(left).unwrap_or_default();
            if rustix::event::poll(&mut [PollFd::new(output, PollFlags::IN)], Some(&left)) != Ok(1) {
                return;
            }
            let Ok(size @ 1..) = output.read(&mut chunk) else {
                self.output = None;
                return;
            };
            self.tail.extend(&chunk[..size]);
            self.tail.drain(..self.tail.len().saturating_sub(OUTPUT_KEPT_BYTES));
        }
    }

    /// Whether the command itself has ended.
    fn reap(&mut self) -> bool {
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
            if pid == self.pid {
                self.exit = Some(Exit { code: status.exit_status(), signal: status.terminating_signal() });
            }
        }
        self.exit.is_some()
    }

    /// A killed process's children become this one's, so it goes on until there are none.
    fn end(&mut self) {
        let began = Instant::now();
        while !pids::own_children().is_empty() && began.elapsed() < PATIENCE_WITH_KILLED {
            pids::own_descendants().into_iter().for_each(|pid| signals::send(pid, libc::SIGKILL));
            self.listen(Duration::from_millis(5));
            self.reap();
        }
        if self.output.is_some() {
            self.listen(POLL_EVERY);
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.end();
    }
}
