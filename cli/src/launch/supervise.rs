//! Runs the program so that signals, job control and its exit status work as they would without gpualloc.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::time::Duration;

use libc::{SIG_BLOCK, SIG_SETMASK, SIGCHLD, SIGCONT, SIGPIPE, SIGTSTP, SIGTTIN, SIGTTOU, c_int};
use rustix::process::{self, DumpableBehavior, Pid, WaitOptions};

use super::signals::{self, Set};
use super::witness::Witness;
use crate::report::Exit;

pub enum Event {
    /// A signal after which schedulers kill.
    Warned,
    Ended(Exit),
}

pub struct Program {
    pid: Pid,
    witness: Option<Witness>,
    taken: Set,
    original_mask: Set,
    stopped: bool,
    /// A stop signal that gpualloc obeys once the program has.
    asked_to_stop: Option<c_int>,
}

impl Program {
    /// Call it before any thread is started, so that all of them block the signals.
    pub fn start(mut command: Command, words: &[OsString]) -> io::Result<Self> {
        use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
        let own_faults = [SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGPIPE];
        let taken =
            Set::of((1..32).filter(|signal| !own_faults.contains(signal)).chain(libc::SIGRTMIN()..=libc::SIGRTMAX()));
        let original_mask = taken.apply(SIG_BLOCK);
        // A child's status is lost while SIGCHLD is ignored.
        let child_was_ignored = signals::set_ignored(SIGCHLD, false);
        let witness = Witness::start(words).ok();
        let restore = move || {
            signals::set_ignored(SIGCHLD, child_was_ignored);
            signals::set_ignored(SIGPIPE, signals::pipe_was_ignored());
            original_mask.apply(SIG_SETMASK);
            Ok(())
        };
        // SAFETY: it makes only calls that are safe after a fork.
        let pid = Pid::from_child(&unsafe { command.pre_exec(restore) }.spawn()?);
        Ok(Self { pid, witness, taken, original_mask, stopped: false, asked_to_stop: None })
    }

    /// Passes signals on until something happens that the caller acts on.
    pub fn next_event(&mut self) -> io::Result<Event> {
        loop {
            let signal = self.taken.wait(None);
            if let Some(exit) = self.reap()? {
                return Ok(Event::Ended(exit));
            }
            match signal {
                None | Some(SIGCHLD) => {}
                Some(SIGCONT) => self.resume(),
                Some(signal) => self.pass_on(signal),
            }
            if let Some(signal) = self.asked_to_stop.take_if(|_| self.stopped) {
                signals::suffer(signal);
            }
            if matches!(signal, Some(libc::SIGTERM | libc::SIGHUP | libc::SIGXCPU)) {
                return Ok(Event::Warned);
            }
        }
    }

    fn reap(&mut self) -> io::Result<Option<Exit>> {
        let options = WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED;
        while let Some((_, status)) = process::waitpid(Some(self.pid), options)? {
            if status.exited() || status.signaled() {
                return Ok(Some(Exit { code: status.exit_status(), signal: status.terminating_signal() }));
            }
            self.stopped = status.stopped();
        }
        Ok(None)
    }

    fn resume(&mut self) {
        self.asked_to_stop = None;
        self.witness.iter().for_each(Witness::resume);
        if self.stopped {
            self.send(SIGCONT);
        }
    }

    fn pass_on(&mut self, signal: c_int) {
        let witnessed = self.witness.as_mut().map(|witness| witness.also_got(signal));
        if matches!(witnessed, Some(Err(_))) {
            self.witness = None;
        }
        let in_group = process::getpgid(Some(self.pid)) == process::getpgid(None);
        if !(in_group && matches!(witnessed, Some(Ok(true)))) {
            self.send(signal);
        }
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
        // Past the limit on file size, a write should fail and not kill.
        signals::set_ignored(libc::SIGXFSZ, true);
        self.original_mask.apply(SIG_SETMASK);
    }
}

/// Gives the program's status, or dies of its signal, with no core dump to overwrite the program's.
pub fn end_as(exit: Exit) -> ExitCode {
    if let Some(signal) = exit.signal {
        let _ = process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
        signals::suffer(signal);
    }
    // The first process of a container cannot be killed by its own signal.
    ExitCode::from(exit.code.or(exit.signal.map(|signal| 128 + signal)).unwrap_or(0) as u8)
}
