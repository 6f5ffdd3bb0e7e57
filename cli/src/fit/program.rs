//! Starts a try's program on a machine of its own, takes in its output, and leaves none of its processes behind.

use std::ffi::OsString;
use std::io::{self, PipeReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result};
use gpualloc_report::Exit;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{self, Signal, WaitOptions};

use super::engine::{self, Engine};
use super::question::Length;
use super::shared_start::SharedStart;
use super::trial::Setup;
use super::{hang, seen};
use crate::protect::{self, Serving};
use crate::simulate::Machine;
use crate::system::pids;
use crate::track::job::{self, Description, Monitor};
use crate::track::launch::{self, Recording, Tracking, signals};

/// A process that waits for a lost disk, or that has become another user's, cannot be killed.
const PATIENCE_WITH_KILLED: Duration = Duration::from_secs(30);
const OUTPUT_KEPT_BYTES: usize = 16 << 10;
const THREADS_VARIABLE: &str = "OMP_NUM_THREADS";

/// Set unless the user has set them.
const DEFAULTS: [(&str, &str); 4] = [
    // Output that is still in a buffer is lost when the try is ended.
    ("PYTHONUNBUFFERED", "1"),
    // Every try would show in the user's project as a run.
    ("WANDB_MODE", "disabled"),
    // A model that is built on the host then takes huge pages, which are quicker to fill.
    ("THP_MEM_ALLOC_ENABLE", "1"),
    // `llama-cli` says when it is ready only at this level.
    ("LLAMA_LOG_VERBOSITY", "3"),
];

/// The command and all that descends from it. It is for a process of its own, since it ends every child that that has.
pub struct Program {
    pid: u32,
    /// Of the try.
    pub exit: Option<Exit>,
    /// None once it is closed.
    output: Option<PipeReader>,
    pub tail: Vec<u8>,
    /// As far as the output tells.
    pub engine: Engine,
    /// None if tries may not share their start.
    shared: Option<SharedStart>,
    /// As the kernel knows the command, also in a later try that was forked from it.
    pub first_words: Vec<String>,
    pub machine: Machine,
    description: Description,
    serving: Serving,
    tracking: Tracking,
}

impl Program {
    pub fn start(setup: &Setup, words: &[OsString], may_share: bool) -> Result<Self> {
        let shape = setup.machine_shape();
        let machines = setup.protection.scratch().path().join("machines");
        protect::remove_tree(&machines);
        let machine = Machine::open(shape.clone(), setup.question.world, Some(machines.join(shape.folder_name())))?;
        machine.keep_free(setup.margin_bytes())?;
        let description = Description::starting_now(words, true);
        let tracking = Tracking::prepare(&description, Recording::Keepers)?;

        let (reader, writer) = io::pipe()?;
        let mut command = command(setup, words, &tracking, &machine);
        let shared = may_share.then(|| SharedStart::offer(&mut command, &setup.question.command, words)).transpose()?;
        let pending = setup.protection.apply(&mut command, Some(tracking.folder.path()), &machine)?;
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
        job::adopt_orphans();
        let pid = command.spawn().with_context(|| format!("cannot run {}", description.command[0]))?.id();
        drop(command);
        let serving = pending.serve().inspect_err(|_| signals::send(pid, libc::SIGKILL))?;
        let (output, first_words) = (Some(reader), description.command.clone());
        Ok(Self {
            pid,
            exit: None,
            output,
            tail: Vec::new(),
            engine: Engine::default(),
            shared,
            first_words,
            machine,
            description,
            serving,
            tracking,
        })
    }

    /// Once a try has ended. Gives whether another can share its start.
    pub fn rewind(&mut self) -> bool {
        self.machine.forget_notes();
        pids::own_descendants() == [self.pid]
            && self.shared.as_ref().is_some_and(|shared| shared.rewind(self.pid, &self.serving))
            && self.tracking.folder.forget_counts().is_ok()
    }

    /// Starts another try, after [`Self::rewind`].
    pub fn again(mut self, setup: &Setup, words: &[OsString]) -> Result<Self> {
        // An engine takes the margin away.
        self.machine.keep_free(setup.margin_bytes())?;
        let _ = fs::remove_file(self.machine.folder().join(engine::FILE));
        self.engine = Engine::default();
        let run_id = std::mem::take(&mut self.description.run_id);
        self.description = Description::starting_now(words, true);
        (self.description.run_id, self.exit, self.tail) = (run_id, None, Vec::new());
        self.shared.iter_mut().try_for_each(|shared| shared.fork(words))?;
        Ok(self)
    }

    pub fn monitor(&self) -> Monitor {
        Monitor::new(self.description.clone(), Some(self.tracking.folder.clone()), Some(self.machine.simulation()))
    }

    /// Whether the try has been given up, since it would differ from a run of its own.
    pub fn differs(&self) -> bool {
        self.shared.as_ref().is_some_and(|shared| shared.differs)
    }

    /// Takes in its output for this long, or until there can be no more.
    pub fn listen(&mut self, time: Duration) {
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
            let line_start = |text: &[u8]| text.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
            let unheard = line_start(&self.tail);
            self.tail.extend(&chunk[..size]);
            let lines = String::from_utf8_lossy(&self.tail[unheard..line_start(&self.tail)]);
            lines.lines().for_each(|line| self.engine.hear(line));
            self.tail.drain(..self.tail.len().saturating_sub(OUTPUT_KEPT_BYTES));
        }
    }

    /// Whether the try has ended.
    pub fn reap(&mut self) -> bool {
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
            if pid.as_raw_nonzero().get() as u32 == self.pid {
                self.exit.get_or_insert(Exit { code: status.exit_status(), signal: status.terminating_signal() });
            }
        }
        // The process may have gone, and its exit then says why.
        let forked = self.shared.as_mut().and_then(|shared| shared.converse(self.pid, &self.serving).ok()?);
        self.exit = self.exit.or(forked);
        self.exit.is_some()
    }

    /// Ends the try, and leaves only a paused start. A killed process's children become this one's.
    pub fn end_try(&mut self) {
        let began = Instant::now();
        loop {
            let is_paused = self.shared.as_ref().is_some_and(SharedStart::is_paused);
            let mut left = pids::own_descendants();
            left.retain(|&pid| !(is_paused && pid == self.pid));
            let is_over = left.is_empty() && self.exit.is_some();
            left.into_iter().for_each(|pid| signals::send(pid, libc::SIGKILL));
            self.listen(Duration::from_millis(5));
            self.reap();
            if is_over || began.elapsed() >= PATIENCE_WITH_KILLED {
                return;
            }
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.shared = None;
        self.end_try();
    }
}

fn command(setup: &Setup, words: &[OsString], tracking: &Tracking, machine: &Machine) -> Command {
    let mut command = launch::command(words, Some(tracking), Some(&machine.simulation()));
    command.envs(DEFAULTS.into_iter().filter(|(name, _)| env::var_os(name).is_none())).envs([hang::variable()]);
    // Threads that wait for work would spin, on cores that other tries need.
    let cores = setup.cores.filter(|_| env::var_os(THREADS_VARIABLE).is_none());
    command.envs(cores.map(|cores| (THREADS_VARIABLE, cores.to_string())));
    // Each start has a new machine, and cuDNN's answers hold for all of them.
    command.env(gpualloc_sim_cudnn::FOLDER_VARIABLE, setup.protection.lasting_folder());
    command.env(seen::SUCCESSES_VARIABLE, machine.folder().join(seen::SUCCESSES_FILE));
    // A short try may share its start with a whole one. It is ended before the job would be shortened.
    command.envs((setup.question.length() == Length::WholeJob).then_some((seen::WHOLE_JOB_VARIABLE, "1")));
    let setting = setup.setting.as_deref().and_then(|setting| setting.split_once('='));
    command.envs(setting.map(|(name, value)| (name, value.trim_matches('\''))));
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
