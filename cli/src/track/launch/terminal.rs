//! Gives the terminal to a program that makes a process group of its own, as `timeout` does.
//!
//! A shell makes its command the leader of a group, so there `setpgid(0, 0)` changes nothing. Under gpualloc the same
//! call moves the program to the background, where it is stopped when it reads. No signal tells of the move.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use rustix::process::{self, Pid, Signal};

use crate::system::pids;

const CHECK_EVERY: [Duration; 2] = [Duration::from_millis(5), Duration::from_millis(500)];

/// There is one only if gpualloc leads its group, so its PID is also that group's.
pub struct Terminal {
    device: File,
    program: Pid,
    opened: Instant,
    /// Whether the program's group has ever been given it.
    was_given: bool,
}

impl Terminal {
    /// None unless the program would have led its group at a terminal. SIGTTOU must be blocked.
    pub fn for_program(program: Pid) -> Option<Self> {
        if pids::group(process::getpid()) != Some(process::getpid()) {
            return None;
        }
        Some(Self { device: File::open("/dev/tty").ok()?, program, opened: Instant::now(), was_given: false })
    }

    /// Most programs that move do so as they start.
    pub fn until_next_check(&self) -> Duration {
        (self.opened.elapsed() / 8).clamp(CHECK_EVERY[0], CHECK_EVERY[1])
    }

    /// Makes the program's own group the foreground, if it has one and gpualloc's is the foreground now.
    pub fn follow_program(&mut self) {
        let has_moved = pids::group(self.program) == Some(self.program);
        if has_moved && self.pass(process::getpid(), self.program) {
            self.was_given = true;
            // A process of that group may already have been stopped for reading from the terminal.
            self.continue_group();
        }
    }

    /// Takes the terminal back. False if gpualloc had not given it to the program.
    pub fn take_back(&self) -> bool {
        self.was_given && self.pass(self.program, process::getpid())
    }

    /// Continues the program's own group, which the shell does not know of. False if there is none.
    pub fn continue_group(&self) -> bool {
        self.was_given && process::kill_process_group(self.program, Signal::CONT).is_ok()
    }

    fn pass(&self, from: Pid, to: Pid) -> bool {
        let device = self.device.as_raw_fd();
        // SAFETY: the descriptor is open.
        unsafe {
            libc::tcgetpgrp(device) == from.as_raw_nonzero().get()
                && libc::tcsetpgrp(device, to.as_raw_nonzero().get()) == 0
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.take_back();
    }
}
