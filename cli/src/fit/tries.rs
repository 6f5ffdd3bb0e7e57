//! Runs and judges the tries on one card.

use anyhow::Result;
use serde::Serialize;

use super::no_answer::NoAnswer;
use super::outcome::Outcome;
use super::peaks::Peak;
use super::progress::Progress;
use super::question::{Length, Question};
use super::trial::Trial;
use super::verdict::{Circumstances, Verdict};
use super::watch;
use crate::protect::Protection;
use crate::simulate::Shape;

pub struct Tries<'a> {
    pub question: &'a Question,
    pub shape: Shape,
    protection: &'a Protection,
    /// An assignment such as `NAME=value`, for the program's environment.
    pub setting: Option<String>,
    pub done: Vec<Try>,
}

/// As `--json` prints it.
#[derive(Clone, Copy, Serialize)]
pub struct Try {
    pub value: Option<u64>,
    pub fits: bool,
    pub peak_bytes: u64,
    pub steps: u64,
    #[serde(skip)]
    pub verdict: Verdict,
}

pub struct Judged {
    pub value: u64,
    pub length: Length,
    pub verdict: Verdict,
    pub peak: Peak,
    pub outcome: Outcome,
}

impl<'a> Tries<'a> {
    pub fn new(question: &'a Question, shape: Shape, protection: &'a Protection) -> Self {
        Self { question, shape, protection, setting: None, done: Vec::new() }
    }

    pub fn margin_bytes(&self) -> u64 {
        self.question.margin.bytes_of(self.shape.card.total_bytes)
    }

    /// What is left of the card beside the margin and a context.
    pub fn room_bytes(&self) -> u64 {
        self.shape.card.total_bytes.saturating_sub(self.margin_bytes() + self.shape.card.context_bytes)
    }

    pub fn run(&mut self, value: u64, length: Length) -> Result<Result<Judged, NoAnswer>> {
        let Self { question, shape, protection, .. } = &*self;
        let (shown, setting) = (question.command.has_value().then_some(value), self.setting.as_deref());
        let progress = Progress::new(&shape.name(), shown, setting, length);
        let trial =
            Trial { question, shape, words: question.command.with(value), length, setting, protection, progress };
        let outcome = trial.run(watch::watch)?;
        let peak = Peak::of(&outcome.report, &shape.card);
        let given = Circumstances {
            length,
            usable_bytes: self.room_bytes() + shape.card.context_bytes,
            has_taken_steps: self.done.iter().any(|tried| tried.steps > 0),
            has_fitted: self.done.iter().any(|tried| tried.fits),
        };
        let verdict = match Verdict::of(&outcome, peak, &given) {
            Ok(verdict) => verdict,
            Err(reason) => return Ok(Err(NoAnswer::new(reason, &trial, outcome))),
        };
        trial.progress.finish(verdict, peak.needed_bytes, outcome.report.duration_s);
        let steps = outcome.seen.steps;
        self.done.push(Try { value: shown, fits: verdict.fits(), peak_bytes: peak.needed_bytes, steps, verdict });
        Ok(Ok(Judged { value, length, verdict, peak, outcome }))
    }
}
