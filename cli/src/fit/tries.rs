//! Runs and judges the tries on one card.

use std::collections::HashSet;
use std::mem;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::crowding;
use super::no_answer::NoAnswer;
use super::outcome::Outcome;
use super::peaks::Peak;
use super::question::Length;
use super::trial::{Order, Setup};
use super::verdict::{Circumstances, Verdict};
use super::watcher::Watcher;
use crate::protect::Protection;

pub struct Tries<'a> {
    watcher: Watcher<'a>,
    /// It runs the try that is expected next, with files of its own.
    ahead: Option<Watcher<'a>>,
    has_written_much: Box<dyn Fn() -> bool + 'a>,
    /// Each watcher's protection has the same notices.
    told: HashSet<String>,
    pub done: Vec<Try>,
    /// By the tries of another card, if any ran meanwhile.
    pub may_be_disturbed: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Try {
    pub value: Option<u64>,
    pub verdict: Verdict,
    pub peak_bytes: u64,
    pub steps: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Judged {
    pub value: u64,
    pub length: Length,
    pub verdict: Verdict,
    pub peak: Peak,
    pub outcome: Outcome,
}

impl<'a> Tries<'a> {
    /// For a search, if the command has a value. With a `second` protection, two run at once.
    pub fn several(setup: Setup<'a>, second: Option<&'a Protection>) -> Self {
        let setup = Setup { cores: second.map(|_| crowding::cores_for_each(2)).or(setup.cores), ..setup };
        let ahead = second.map(|protection| Watcher::new(Setup { protection, ..setup.clone() }, true));
        Self::new(Watcher::new(setup.clone(), setup.question.command.has_value()), ahead)
    }

    pub fn single(setup: Setup<'a>) -> Self {
        Self::new(Watcher::new(setup, false), None)
    }

    fn new(watcher: Watcher<'a>, ahead: Option<Watcher<'a>>) -> Self {
        let has_written_much = Box::new(crowding::watch_disk(watcher.setup.protection));
        Self { watcher, ahead, has_written_much, told: HashSet::new(), done: Vec::new(), may_be_disturbed: false }
    }

    pub fn setup(&self) -> &Setup<'a> {
        &self.watcher.setup
    }

    pub fn run(&mut self, value: u64, length: Length) -> Result<Result<Judged, NoAnswer>> {
        self.run_before(Order { value, length }, None)
    }

    /// The try that is `expected` next may start now. It counts only if it is then asked for.
    pub fn run_before(&mut self, order: Order, expected: Option<Order>) -> Result<Result<Judged, NoAnswer>> {
        let had_company = self.ahead.is_some();
        let outcome = self.outcome(order, expected)?;
        let (Order { value, length }, setup) = (order, &self.watcher.setup);
        let (trial, peak) = (setup.trial(order), Peak::of(&outcome.report, &setup.shape.card));
        let given = Circumstances {
            length,
            usable_bytes: setup.room_bytes() + setup.shape.card.context_bytes,
            has_taken_steps: self.done.iter().any(|tried| tried.steps > 0),
            has_fitted: self.done.iter().any(|tried| tried.verdict.fits()),
        };
        let verdict = Verdict::of(&outcome, peak, &given);
        if crowding::may_be_disturbed(&outcome, verdict) {
            if had_company {
                self.ahead = None;
                return self.run_before(order, None);
            }
            self.may_be_disturbed = true;
        }
        let verdict = match verdict {
            Ok(verdict) => verdict,
            Err(reason) => return Ok(Err(NoAnswer::new(reason, setup, &trial, outcome))),
        };
        trial.progress.finish(verdict, peak.needed_bytes, outcome.report.duration_s);
        let shown = setup.question.command.has_value().then_some(value);
        self.done.push(Try { value: shown, verdict, peak_bytes: peak.needed_bytes, steps: outcome.seen.steps });
        Ok(Ok(Judged { value, length, verdict, peak, outcome }))
    }

    fn outcome(&mut self, order: Order, expected: Option<Order>) -> Result<Outcome> {
        if let Some(ahead) = self.ahead.as_mut().filter(|ahead| ahead.pending == Some(order)) {
            mem::swap(ahead, &mut self.watcher);
        }
        let (protection, progress) = (self.setup().protection, self.setup().trial(order).progress);
        let outcome = self.watcher.run(order, &mut || {
            // The search can do without it. If it has failed for a cause that lasts, the other will tell of that.
            self.ahead.take_if(|ahead| (self.has_written_much)() || ahead.run_ahead(expected).is_err());
            protection.notices().into_iter().filter(|it| self.told.insert(it.clone())).for_each(|it| progress.say(it));
        });
        progress.clear();
        outcome
    }
}
