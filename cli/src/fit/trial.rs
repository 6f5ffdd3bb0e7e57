//! One try: one run of the command on one card.
//!
//! A forked copy of gpualloc watches it, in a session of its own. So the simulated NVML, which stays loaded, starts
//! afresh for each card, and something is left to end the program when `fit` itself is killed.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::panic::{self, AssertUnwindSafe};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use gpualloc_report::text::json_line;
use rustix::fs::MemfdFlags;
use rustix::process::{self, Pid, WaitOptions};

use super::outcome::Outcome;
use super::progress::Progress;
use super::question::Length;
use super::{Question, interrupt};
use crate::protect::Protection;
use crate::simulate::Shape;
use crate::track::launch::signals;

const WAIT_EVERY: Duration = Duration::from_millis(10);

/// Runs in the forked copy. It must give up once its second argument says that the try is no longer wanted.
type Watch = fn(&Trial, &dyn Fn() -> bool) -> Result<Outcome>;

pub struct Trial<'a> {
    pub question: &'a Question,
    pub shape: &'a Shape,
    pub words: Vec<OsString>,
    pub length: Length,
    /// `NAME=value`, as a shell takes it.
    pub setting: Option<&'a str>,
    pub protection: &'a Protection,
    pub progress: Progress,
}

impl Trial<'_> {
    pub fn machine_shape(&self) -> Shape {
        self.shape.clone().for_world(self.question.world.ranks.unwrap_or(1))
    }

    /// This process must have one thread.
    pub fn run(&self, watch: Watch) -> Result<Outcome> {
        // It is in memory, since the program may fill the disk.
        let mut result = File::from(rustix::fs::memfd_create("outcome", MemfdFlags::CLOEXEC)?);
        let parent = process::getpid();
        // SAFETY: there is no other thread, so the child may do anything.
        let watcher = match unsafe { libc::fork() } {
            -1 => return Err(io::Error::last_os_error()).context("cannot start a process"),
            0 => self.watch_and_exit(watch, parent, &result),
            pid => pid,
        };
        loop {
            let has_ended = process::waitpid(Pid::from_raw(watcher), WaitOptions::NOHANG)?.is_some();
            self.protection.notices().iter().for_each(|notice| self.progress.say(notice));
            if has_ended {
                break;
            }
            interrupt::received().into_iter().for_each(|signal| signals::send(watcher as u32, signal));
            thread::sleep(WAIT_EVERY);
        }
        self.progress.clear();
        if interrupt::received().is_some() {
            bail!("interrupted");
        }
        result.rewind()?;
        let told: Result<Outcome, String> = serde_json::from_str(&io::read_to_string(result)?)
            .map_err(|_| anyhow!("the watcher of a try was killed"))?;
        told.map_err(|message| anyhow!(message))
    }

    fn watch_and_exit(&self, watch: Watch, parent: Pid, mut result: &File) -> ! {
        let _ = process::setsid();
        let is_orphan = || process::getppid() != Some(parent);
        let is_unwanted = || interrupt::received().is_some() || is_orphan();
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| watch(self, &is_unwanted)));
        let outcome = outcome.unwrap_or_else(|_| Err(anyhow!("the watcher of a try panicked")));
        let _ = json_line(&outcome.map_err(|error| format!("{error:#}"))).map(|json| result.write_all(json.as_bytes()));
        if is_orphan() {
            self.protection.scratch().remove();
        }
        // SAFETY: it has no precondition. Returning would drop what belongs to the parent.
        unsafe { libc::_exit(0) }
    }
}
