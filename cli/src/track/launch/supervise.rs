//! Runs the program so that signals, job control and its exit status work as they would without gpualloc.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::Context;
use gpualloc_report::Exit;
use libc::{SIG_BLOCK, SIG_SETMASK, SIGCHLD, SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU, SIGXCPU, c_int};
use rustix::process::{self, DumpableBehavior, Pid, WaitOptions};

use super::signals::{self, Received, Set};
use super::terminal::Terminal;
use super::witness::Witness;
use super::{Inherited, descriptors, fallback};
use crate::exit::{self, Status};
use crate::system::pids;

pub enum Event {
    /// A signal came that schedulers send shortly before they kill a job.
    Warned,
    Ended(Exit),
}

pub struct Program {
    pid: Pid,
    /// gpualloc's parent, which would have been the program's.
    parent: Option<Pid>,
    witness: Option<Witness>,
    terminal: Option<Terminal>,
    taken: Set,
    original_mask: Set,
    /// The signal that has stopped it.
    stopped: Option<c_int>,
    /// A stop signal that gpualloc obeys once the program has.
    asked_to_stop: Option<c_int>,
}

impl Program {
    /// Call it before any thread is started, so that all of them block the signals.
    pub fn start(mut command: Command, words: &[OsString], inherited: Inherited) -> io::Result<Self> {
        let original_mask = signals::taken().apply(SIG_BLOCK);
        // A child's status is lost while SIGCHLD is ignored.
        let child_was_ignored = signals::set_ignored(SIGCHLD, false);
        let mut witness = Witness::start(words).ok();
        let restore = move || {
            signals::set_ignored(SIGCHLD, child_was_ignored);
            signals::restore_write_signals();
            original_mask.apply(SIG_SETMASK);
            Ok(())
        };
        crate::track::job::adopt_orphans();
        // SAFETY: it makes only calls that are safe after a fork.
        let mut child = unsafe { command.pre_exec(restore) }.spawn();
        // Under a limit on processes, the witness must not take the program's place.
        if child.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
            witness = None;
            child = command.spawn();
        }
        let pid = Pid::from_child(&child?);
        fallback::arm(pid, words);
        inherited.close();
        descriptors::release_input_and_output();
        Ok(Self::new(pid, witness, original_mask))
    }

    /// Takes over a child that an earlier image of this process started. The signals are still blocked.
    pub(super) fn adopt(pid: Pid, words: &[OsString]) -> Self {
        // The earlier image may have taken the signal that told of the child's end.
        signals::send(std::process::id(), SIGCHLD);
        Self::new(pid, Witness::start(words).ok(), Set::of([]))
    }

    fn new(pid: Pid, witness: Option<Witness>, original_mask: Set) -> Self {
        let (parent, terminal, taken) = (process::getppid(), Terminal::for_program(pid), signals::taken());
        Self { pid, parent, witness, terminal, taken, original_mask, stopped: None, asked_to_stop: None }
    }

    /// Passes signals on until something happens that the caller acts on.
    pub fn next_event(&mut self) -> io::Result<Event> {
        loop {
            let received = self.taken.wait(self.terminal.as_ref().map(Terminal::until_next_check));
            // This comes first, since nothing tells whether a sender was part of the job once it has been reaped.
            let from_job = received.and_then(|received| received.sender).is_some_and(is_of_job);
            if let Some(received) = received.filter(|received| from_job && received.signal != SIGCONT) {
                self.pass_to_parent(received.signal);
            }
            if let Some(exit) = self.reap()? {
                fallback::disarm();
                self.terminal = None;
                return Ok(Event::Ended(exit));
            }
            self.follow_terminal();
            match received {
                None | Some(Received { signal: SIGCHLD, .. }) => {}
                Some(Received { signal: SIGCONT, .. }) => self.resume(),
                Some(Received { signal: fallback::CPU_ALARM, sender: None }) => fallback::enter(),
                Some(received) if from_job || is_about_gpualloc(received) => {}
                Some(Received { signal: SIGTTIN | SIGTTOU, sender: None }) if self.return_terminal() => {}
                Some(received) => self.pass_on(received.signal),
            }
            if let Some(signal) = self.asked_to_stop.take_if(|_| self.stopped.is_some()) {
                signals::raise_with_default_action(signal);
            }
            if received.is_some_and(|received| matches!(received.signal, libc::SIGTERM | libc::SIGHUP | SIGXCPU)) {
                return Ok(Event::Warned);
            }
        }
    }

    /// Ctrl-Z reaches only the group that has the terminal, and the shell waits for gpualloc's to stop.
    fn follow_terminal(&mut self) {
        let Some(terminal) = &mut self.terminal else { return };
        if self.stopped == Some(SIGTSTP) && terminal.take_back() {
            signals::send(0, SIGTSTP);
            Set::of([SIGTSTP]).wait(Some(Duration::ZERO));
            signals::raise_with_default_action(SIGTSTP);
        }
        terminal.follow_program();
    }

    /// Another command of the pipeline, such as a pager, wants the terminal. It keeps it from now on.
    fn return_terminal(&mut self) -> bool {
        let returned = self.terminal.take_if(|terminal| terminal.take_back()).is_some();
        if returned {
            signals::send(0, SIGCONT);
        }
        returned
    }

    fn reap(&mut self) -> io::Result<Option<Exit>> {
        let options = WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED;
        while let Some((pid, status)) = process::wait(options)? {
            // The program's orphans end here too.
            if pid != self.pid {
                continue;
            }
            if status.exited() || status.signaled() {
                return Ok(Some(Exit { code: status.exit_status(), signal: status.terminating_signal() }));
            }
            self.stopped = status.stopping_signal();
        }
        Ok(None)
    }

    fn resume(&mut self) {
        self.asked_to_stop = None;
        self.witness.iter().for_each(Witness::resume);
        if self.stopped.is_some() && !self.terminal.as_ref().is_some_and(Terminal::continue_group) {
            self.send(SIGCONT);
        }
    }

    fn pass_on(&mut self, signal: c_int) {
        let to_group = self.reached_group(signal) == Some(true);
        if !(to_group && pids::group(self.pid) == pids::group(process::getpid())) {
            self.send(signal);
        }
        self.note_stop_request(signal);
    }

    /// What the job sends to gpualloc alone is meant for the program's parent.
    fn pass_to_parent(&mut self, signal: c_int) {
        if self.reached_group(signal) != Some(false) {
            self.note_stop_request(signal);
        } else if let Some(parent) = self.parent.filter(|&parent| process::getppid() == Some(parent)) {
            signals::send(parent.as_raw_nonzero().get() as u32, signal);
        }
    }

    /// None if there is no witness to ask.
    fn reached_group(&mut self, signal: c_int) -> Option<bool> {
        let answer = self.witness.as_mut()?.also_got(signal).ok();
        self.witness.take_if(|_| answer.is_none());
        answer
    }

    fn note_stop_request(&mut self, signal: c_int) {
        if matches!(signal, SIGTSTP | SIGTTIN | SIGTTOU) {
            self.asked_to_stop = Some(signal);
        }
    }

    fn send(&self, signal: c_int) {
        signals::send(self.pid.as_raw_nonzero().get() as u32, signal);
    }

    /// After its end: lets new signals end gpualloc, which they could not while the report was being saved.
    pub fn release_signals(self) {
        while self.taken.wait(Some(Duration::ZERO)).is_some() {}
        self.original_mask.apply(SIG_SETMASK);
    }
}

fn is_of_job(pid: u32) -> bool {
    pid != std::process::id() && pids::descends_from(pid, std::process::id())
}

/// Whether gpualloc's own writes or CPU time raised it.
fn is_about_gpualloc(received: Received) -> bool {
    match received.sender {
        Some(pid) => pid == std::process::id(),
        None => matches!(received.signal, SIGXCPU | libc::SIGXFSZ | libc::SIGVTALRM),
    }
}

/// Gives the program's status, or dies of its signal, with no core dump to overwrite the program's.
pub fn end_as(exit: Exit) -> ExitCode {
    if let Some(signal) = exit.signal {
        let _ = process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
        signals::raise_with_default_action(signal);
    }
    // The first process of a container cannot be killed by its own signal.
    ExitCode::from(exit.code.or(exit.signal.map(|signal| 128 + signal)).unwrap_or(0) as u8)
}

/// The `main` of the image that [`fallback`] starts.
pub fn only_wait() -> anyhow::Result<ExitCode> {
    let _ = rustix::thread::set_name(c"gpualloc");
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    let pid = arguments.first().and_then(|pid| Pid::from_raw(pid.to_str()?.parse::<i32>().ok()?.max(0)));
    let mut program = Program::adopt(pid.context("there is no program to wait for")?, &arguments[1..]);
    exit::say(
        "tracking has ended, because gpualloc crashed or ran out of memory or CPU time (see ulimit -a); \
         the program runs on, but there will be no final report",
    );
    loop {
        if let Event::Ended(exit) = program.next_event()? {
            drop(program);
            return Ok(if exit.code == Some(0) { Status::Failed.into() } else { end_as(exit) });
        }
    }
}
