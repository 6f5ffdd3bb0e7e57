//! The answer, as `--json` prints it.

use std::cmp::Reverse;

use gpualloc_report::{Doubt, Placed, Report, findings, wording};
use serde::Serialize;

use super::Question;
use super::search::OpenEnd;
use super::trial::{Ending, Outcome};
use super::verdict::Verdict;
use super::watch::steps_taken;
use crate::simulate::Shape;

#[derive(Serialize)]
pub struct Answer {
    format: &'static str,
    version: u32,
    pub command: Vec<String>,
    pub cards: Vec<CardAnswer>,
}

#[derive(Serialize)]
pub struct CardAnswer {
    pub card: String,
    pub total_bytes: u64,
    pub fits: bool,
    pub largest: Option<u64>,
    pub peak_bytes: u64,
    pub doubts: Vec<Doubt>,
    /// What the program did that qualifies the answer.
    pub warnings: Vec<Remark>,
    pub tries: Vec<Try>,
    /// Larger values than `largest` were not tried.
    #[serde(skip)]
    pub is_open_ended: bool,
    /// The largest try that fitted, or else the smallest that did not.
    #[serde(skip)]
    best: Option<(Try, Outcome)>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Try {
    pub value: Option<u64>,
    pub fits: bool,
    pub peak_bytes: u64,
    pub steps: u64,
    #[serde(skip)]
    verdict: Verdict,
}

#[derive(Serialize)]
pub struct Remark {
    pub code: String,
    pub message: String,
}

impl Try {
    /// The higher, the more it says about what fits.
    fn rank(&self) -> (bool, i128) {
        (self.fits, i128::from(self.value.unwrap_or(0)) * if self.fits { 1 } else { -1 })
    }
}

impl Answer {
    pub(super) fn new(question: &Question) -> Self {
        let command = question.command.words().iter().map(|word| word.to_string_lossy().into_owned()).collect();
        Self { format: "gpualloc-fit", version: 1, command, cards: Vec::new() }
    }

    /// The largest try that fitted on any card, or else the smallest that did not. Among equals, the tightest fit or
    /// the narrowest miss.
    pub fn best(&self) -> Option<(&CardAnswer, &Try, &Report)> {
        let all = self.cards.iter().filter_map(|card| card.best.as_ref().map(|best| (card, &best.0, &best.1.report)));
        all.max_by_key(|(card, best, _)| {
            (best.rank(), best.fits.then_some(Reverse(card.total_bytes)), card.total_bytes)
        })
    }

    pub fn was_ended_early(&self) -> bool {
        self.cards.iter().filter_map(|card| card.best.as_ref()).any(|best| best.1.ending == Ending::AfterItsSteps)
    }
}

impl CardAnswer {
    pub(super) fn new(shape: &Shape) -> Self {
        Self {
            card: if shape.count() == 1 { shape.card.id.clone() } else { shape.to_string() },
            total_bytes: shape.card.total_bytes,
            fits: false,
            largest: None,
            peak_bytes: 0,
            doubts: Vec::new(),
            warnings: Vec::new(),
            tries: Vec::new(),
            is_open_ended: false,
            best: None,
        }
    }

    pub(super) fn has_taken_steps(&self) -> bool {
        self.tries.iter().any(|tried| tried.steps > 0)
    }

    pub(super) fn record(&mut self, value: Option<u64>, verdict: Verdict, peak_bytes: u64, outcome: Outcome) {
        let tried = Try { value, fits: verdict.fits(), peak_bytes, steps: steps_taken(&outcome.report), verdict };
        self.tries.push(tried);
        if self.best.as_ref().is_none_or(|(best, _)| tried.rank() > best.rank()) {
            (self.fits, self.largest, self.peak_bytes) = (tried.fits, value.filter(|_| tried.fits), peak_bytes);
            self.doubts = outcome.report.doubts().into_iter().cloned().collect();
            self.best = Some((tried, outcome));
        }
    }

    pub(super) fn conclude(&mut self, open_end: Option<OpenEnd>) {
        let Some((best, Outcome { report, .. })) = &self.best else { return };
        let mut remark = |code: &str, message: String| self.warnings.push(Remark { code: code.into(), message });
        let smallest_miss = self.tries.iter().filter(|tried| !tried.fits).min_by_key(|tried| tried.value);
        let with = |tried: &Try| tried.value.map_or_else(String::new, |value| format!("with {{}} = {value} "));
        match smallest_miss.map(|miss| (miss.verdict, with(miss))) {
            Some((Verdict::CaughtRunningOut, with)) => remark(
                "caught-out-of-memory",
                format!("{with}it ran out of memory and went on, which does not count as fitting"),
            ),
            Some((Verdict::DidNotTrain, with)) => remark(
                "no-steps",
                format!("{with}it ended without a step, so the limit is not memory; its data may not fill a batch"),
            ),
            _ => {}
        }
        if best.verdict == Verdict::FitsAtFirst {
            let steps = wording::count(best.steps as usize, "step");
            remark("later-out-of-memory", format!("{}it ran out of memory after {steps}; raise --steps", with(best)));
        }
        // With no pool to speak for it, a program's own smaller retry looks like an allocator's.
        let has_retried = |placed: &Placed| {
            let usage = placed.usage;
            usage.main_layer().is_some_and(|(layer, _)| !layer.is_framework()) && !usage.failures.is_empty()
        };
        if best.verdict == Verdict::Fits && report.usages().iter().any(has_retried) {
            let message = "a request failed and its retry succeeded; if that asked for less, the value does not fit";
            remark("retried", format!("{}{message}", with(best)));
        }
        if open_end == Some(OpenEnd::NoEffect) {
            remark("no-effect", "the peak does not rise with {}, so the search was given up".to_owned());
        }
        if let Some(growing) = findings::findings(report).into_iter().find(|finding| finding.kind == "growing") {
            remark(growing.kind, growing.title);
        }
        for warning in report.warnings.iter().filter(|warning| warning.clears_complete()) {
            remark(&warning.code.to_string(), format!("the peak may be too low: {}", warning.message));
        }
        self.is_open_ended = open_end.is_some();
    }
}
