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
use super::trial::{Order, Setup};
use super::watch;

#[derive(Serialize, Deserialize)]
enum Request {
    Try(Order),
    /// These two are about the try that is under way, if there still is one.
    Await,
    GiveUp,
}

#[derive(Serialize, Deserialize)]
struct Reply {
    /// None if the try was given up: on request, or since it would differ from a run of its own.
    outcome: Option<Outcome>,
    takes_another: bool,
}

pub struct Watcher<'a> {
    pub setup: Setup<'a>,
    /// The try whose reply has not been read.
    pub pending: Option<Order>,
    /// None if the next try needs a new one.
    forked: Option<Forked>,
    may_share: bool,
    /// A try has got as far as its work. Until then, one that is killed may leave half a download or build for the next.
    has_filled_caches: bool,
}

impl<'a> Watcher<'a> {
    pub fn new(setup: Setup<'a>, may_share: bool) -> Self {
        Self { setup, pending: None, forked: None, may_share, has_filled_caches: false }
    }

    /// No other try may be pending, and this process must have one thread. It calls `meanwhile` often.
    pub fn run(&mut self, order: Order, meanwhile: &mut dyn FnMut()) -> Result<Outcome> {
        if self.pending.is_none() {
            self.begin(order)?;
        }
        let outcome = self.reply(Request::Await, meanwhile)?;
        self.may_share &= outcome.is_some();
        outcome.map_or_else(|| self.run(order, meanwhile), Ok)
    }

    /// Has the `expected` try take the place of any other, as soon as that is safe. It does not wait for either.
    pub fn run_ahead(&mut self, expected: Option<Order>) -> Result<()> {
        if self.pending == expected {
            return Ok(());
        }
        if let Some(forked) = self.pending.and(self.forked.as_ref()) {
            if !self.has_filled_caches && !forked.channel.has_news() {
                return Ok(());
            }
            self.reply(Request::GiveUp, &mut || ())?;
        }
        expected.map_or(Ok(()), |order| self.begin(order))
    }

    fn begin(&mut self, order: Order) -> Result<()> {
        let forked = self.forked.take().map_or_else(|| fork(&self.setup, self.may_share), Ok)?;
        self.pending = Some(order);
        self.forked.insert(forked).channel.send(&Request::Try(order))
    }

    fn reply(&mut self, request: Request, meanwhile: &mut dyn FnMut()) -> Result<Option<Outcome>> {
        let mut forked = self.forked.take().expect("a try has begun");
        // If it has gone, its last answer says why.
        let _ = forked.channel.send(&request);
        let Reply { outcome, takes_another } = forked.answer(meanwhile)?;
        (self.pending, self.forked) = (None, takes_another.then_some(forked));
        self.has_filled_caches |= outcome.as_ref().is_some_and(|it| it.seen.steps > 0 || it.report.succeeded());
        Ok(outcome)
    }
}

fn fork(setup: &Setup, may_share: bool) -> Result<Forked> {
    let parent = process::getpid();
    Forked::start(|channel| {
        let _ = process::setsid();
        let is_orphan = || process::getppid() != Some(parent);
        let served = serve(setup, may_share, channel, &|| interrupt::received().is_some() || is_orphan());
        if is_orphan() {
            setup.protection.scratch().remove();
        }
        served
    })
}

/// It goes on until it is unwanted, since only that tells a parent that was killed from one that has no more tries.
fn serve(setup: &Setup, may_share: bool, channel: &mut Channel, is_unwanted: &dyn Fn() -> bool) -> Result<()> {
    let mut paused: Option<Program> = None;
    loop {
        ensure!(!is_unwanted(), "interrupted");
        let request = channel.receive().inspect_err(|_| thread::sleep(Duration::from_millis(1)));
        let Ok(Some(Request::Try(order))) = request else { continue };
        let trial = setup.trial(order);
        let mut program = match paused.take() {
            Some(program) => program.again(setup, &trial.words)?,
            None => Program::start(setup, &trial.words, may_share)?,
        };
        let mut is_given_up = || {
            match channel.has_news().then(|| channel.receive()) {
                Some(Ok(Some(Request::GiveUp))) => return true,
                Some(Ok(Some(Request::Await))) => trial.progress.is_awaited.set(true),
                _ => {}
            }
            is_unwanted()
        };
        let outcome = watch::watch(setup, &trial, &mut program, &mut is_given_up)?;
        paused = (!is_unwanted() && !program.differs() && program.rewind()).then_some(program);
        ensure!(!is_unwanted(), "interrupted");
        channel.send(&Ok::<_, ()>(Reply { outcome, takes_another: paused.is_some() }))?;
    }
}
