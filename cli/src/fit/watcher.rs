//! The forked copy of gpualloc that runs a try, and later ones for as long as they can share its start.
//!
//! It has a session of its own. So the simulated NVML, which stays loaded, starts afresh for each card, and something is
//! left to end the program when `fit` itself is killed.

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use rustix::process;
use serde::{Deserialize, Serialize};

use super::forked::{Channel, Forked};
use super::interrupt;
use super::outcome::Outcome;
use super::program::Program;
use super::question::Length;
use super::trial::Setup;
use super::watch;

#[derive(Serialize, Deserialize)]
struct Reply {
    /// None if the try was given up, since it would differ from a run of its own.
    outcome: Option<Outcome>,
    takes_another: bool,
}

pub struct Watcher {
    /// None unless one waits for the next try.
    waiting: Option<Forked>,
    may_share: bool,
}

impl Watcher {
    pub fn new(may_share: bool) -> Self {
        Self { waiting: None, may_share }
    }

    /// This process must have one thread.
    pub fn run(&mut self, setup: &Setup, value: u64, length: Length) -> Result<Outcome> {
        let parent = process::getpid();
        let mut forked = self.waiting.take().map(Ok).unwrap_or_else(|| {
            Forked::start(|channel| {
                let _ = process::setsid();
                let is_orphan = || process::getppid() != Some(parent);
                let served = serve(setup, self.may_share, channel, &|| interrupt::received().is_some() || is_orphan());
                if is_orphan() {
                    setup.protection.scratch().remove();
                }
                served
            })
        })?;
        forked.channel.send(&(value, length))?;
        let progress = setup.trial(value, length).progress;
        let reply = forked.answer(|| setup.protection.notices().iter().for_each(|notice| progress.say(notice)));
        progress.clear();
        let Reply { outcome, takes_another } = reply?;
        self.waiting = takes_another.then_some(forked);
        self.may_share &= outcome.is_some();
        outcome.map_or_else(|| self.run(setup, value, length), Ok)
    }
}

fn serve(setup: &Setup, may_share: bool, channel: &mut Channel, is_unwanted: &dyn Fn() -> bool) -> Result<()> {
    let mut paused: Option<Program> = None;
    loop {
        ensure!(!is_unwanted(), "interrupted");
        // Only `is_unwanted` tells a parent that was killed from one that has no more tries.
        let request = channel.receive().inspect_err(|_| thread::sleep(Duration::from_millis(1)));
        let Ok(Some((value, length))) = request else { continue };
        let trial = setup.trial(value, length);
        let mut program = match paused.take() {
            Some(program) => program.again(setup, &trial.words)?,
            None => Program::start(setup, &trial.words, may_share)?,
        };
        let outcome = watch::watch(setup, &trial, &mut program, is_unwanted)?;
        paused = (outcome.is_some() && program.rewind()).then_some(program);
        channel.send(&Ok::<_, ()>(Reply { outcome, takes_another: paused.is_some() }))?;
        if paused.is_none() {
            return Ok(());
        }
    }
}
