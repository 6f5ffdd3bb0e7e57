//! Runs and judges the tries on one card.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::no_answer::NoAnswer;
use super::outcome::Outcome;
use super::peaks::Peak;
use super::question::Length;
use super::trial::Setup;
use super::verdict::{Circumstances, Verdict};
use super::watcher::Watcher;

pub struct Tries<'a> {
    pub setup: Setup<'a>,
    watcher: Watcher,
    pub done: Vec<Try>,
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
    /// For a search, if the command has a value.
    pub fn several(setup: Setup<'a>) -> Self {
        Self { watcher: Watcher::new(setup.question.command.has_value()), setup, done: Vec::new() }
    }

    pub fn single(setup: Setup<'a>) -> Self {
        Self { watcher: Watcher::new(false), setup, done: Vec::new() }
    }

    pub fn run(&mut self, value: u64, length: Length) -> Result<Result<Judged, NoAnswer>> {
        let setup = &self.setup;
        let (trial, outcome) = (setup.trial(value, length), self.watcher.run(setup, value, length)?);
        let peak = Peak::of(&outcome.report, &setup.shape.card);
        let given = Circumstances {
            length,
            usable_bytes: setup.room_bytes() + setup.shape.card.context_bytes,
            has_taken_steps: self.done.iter().any(|tried| tried.steps > 0),
            has_fitted: self.done.iter().any(|tried| tried.verdict.fits()),
        };
        let verdict = match Verdict::of(&outcome, peak, &given) {
            Ok(verdict) => verdict,
            Err(reason) => return Ok(Err(NoAnswer::new(reason, setup, &trial, outcome))),
        };
        trial.progress.finish(verdict, peak.needed_bytes, outcome.report.duration_s);
        let shown = setup.question.command.has_value().then_some(value);
        self.done.push(Try { value: shown, verdict, peak_bytes: peak.needed_bytes, steps: outcome.seen.steps });
        Ok(Ok(Judged { value, length, verdict, peak, outcome }))
    }
}
