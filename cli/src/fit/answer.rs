//! The answer, as `--json` prints it.

use std::cmp::Reverse;

use gpualloc_report::findings::{self, OutOfMemory};
use gpualloc_report::text::Size;
use gpualloc_report::{Doubt, wording};
use serde::{Serialize, Serializer};

use super::Question;
use super::outcome::Ending;
use super::question::Length;
use super::search::OpenEnd;
use super::trial::Setup;
use super::tries::{Judged, Try};
use super::values::Decision;
use super::verdict::{self, Remark, Verdict};
use crate::simulate::Shape;

#[derive(Serialize)]
pub struct Answer {
    format: &'static str,
    version: u32,
    pub command: Vec<String>,
    pub cards: Vec<CardAnswer>,
    /// It is sought only if a card has run out.
    pub smallest_card: Option<SmallestCard>,
}

/// In JSON, the name of the one that was found, or null.
#[derive(Serialize)]
#[serde(untagged)]
pub enum SmallestCard {
    Found(String),
    /// The try on this one, the largest, did not decide.
    Unsure(#[serde(serialize_with = "null")] String),
    TooLarge,
}

fn null<S: Serializer>(_: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_none()
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CardVerdict {
    Yes,
    No,
    Unsure,
}

#[derive(Serialize)]
pub struct CardAnswer {
    pub card: String,
    pub total_bytes: u64,
    pub margin_bytes: u64,
    pub verdict: CardVerdict,
    fits: bool,
    pub largest: Option<u64>,
    /// In place of `largest`, where memory falls as the value rises.
    pub smallest: Option<u64>,
    pub peak_bytes: u64,
    taken_bytes: u64,
    /// Of a server.
    pub kv_cache_tokens: Option<u64>,
    pub seen: SeenOfJob,
    /// Why the verdict is "unsure", and what would settle it.
    pub unsure: Vec<Remark>,
    /// Why it ran out, if the verdict is "no".
    pub cause: Option<Remark>,
    pub setting: Option<TriedSetting>,
    pub doubts: Vec<Doubt>,
    /// What the program did that qualifies the answer.
    pub warnings: Vec<Remark>,
    tries: Vec<ShownTry>,
    /// Larger values than `largest` were not tried.
    #[serde(skip)]
    pub is_open_ended: bool,
    #[serde(skip)]
    pub(super) shape: Shape,
    #[serde(skip)]
    pub best: Judged,
}

#[derive(Serialize)]
struct ShownTry {
    value: Option<u64>,
    fits: bool,
    peak_bytes: u64,
    steps: u64,
}

#[derive(Serialize)]
pub struct SeenOfJob {
    pub steps: u64,
    pub whole_job: bool,
}

#[derive(Serialize)]
pub struct TriedSetting {
    pub setting: String,
    pub verdict: CardVerdict,
    pub fits: bool,
}

impl Answer {
    pub(super) fn new(question: &Question, cards: Vec<CardAnswer>) -> Self {
        let command = question.command.words().iter().map(|word| word.to_string_lossy().into_owned()).collect();
        Self { format: "gpualloc-fit", version: 1, command, cards, smallest_card: None }
    }

    /// The card with the largest try that fitted, or else the smallest that did not. Among equals, the tightest fit or
    /// the narrowest miss.
    pub fn best(&self) -> Option<&CardAnswer> {
        self.cards.iter().max_by_key(|CardAnswer { best, total_bytes, .. }| {
            let fits = best.verdict.fits();
            (
                fits,
                i128::from(best.value) * if fits { 1 } else { -1 },
                fits.then_some(Reverse(*total_bytes)),
                *total_bytes,
            )
        })
    }
}

impl CardVerdict {
    pub(super) fn of(Judged { verdict, outcome, length, .. }: &Judged) -> Self {
        match verdict.fits() {
            true if verdict::unseen(outcome, *length).is_empty() => Self::Yes,
            false if !verdict.is_open() => Self::No,
            _ => Self::Unsure,
        }
    }
}

impl CardAnswer {
    pub(super) fn new(setup: &Setup, tries: &[Try], Decision { best, open_end, is_smallest }: Decision) -> Self {
        let Judged { outcome, length, peak, .. } = &best;
        let value = setup.question.command.has_value().then_some(best.value);
        let unsure = match best.verdict {
            fitted if fitted.fits() => verdict::unseen(outcome, *length),
            open if open.is_open() => Vec::from_iter(about_miss(open, value, peak.managed_bytes)),
            _ => Vec::new(),
        };
        let verdict = CardVerdict::of(&best);
        let has_covered = outcome.ending == Ending::ByItself || outcome.seen.most(|one| one.epochs) > 0;
        let whole_job = verdict::is_complete(outcome) || (*length == Length::WholeJob && has_covered);
        let explanation = OutOfMemory::of(&outcome.report).and_then(|found| found.explanation());
        let shown =
            |&Try { value, verdict, peak_bytes, steps }| ShownTry { value, fits: verdict.fits(), peak_bytes, steps };
        let refusal = outcome.engine.refusal.as_ref().map(|reason| Remark::new("refused", reason));
        let has_whole_card =
            outcome.report.devices.iter().any(|device| device.total_bytes == setup.shape.card.total_bytes);
        let fitting = value.filter(|_| best.verdict.fits());
        Self {
            card: setup.shape.name(),
            total_bytes: setup.shape.card.total_bytes,
            margin_bytes: if has_whole_card { 0 } else { setup.margin_bytes() },
            verdict,
            fits: verdict == CardVerdict::Yes,
            largest: fitting.filter(|_| !is_smallest),
            smallest: fitting.filter(|_| is_smallest),
            peak_bytes: peak.needed_bytes,
            taken_bytes: peak.taken_bytes,
            kv_cache_tokens: outcome.engine.kv_cache_tokens.filter(|_| best.verdict.fits()),
            seen: SeenOfJob { steps: outcome.seen.steps, whole_job: whole_job && verdict == CardVerdict::Yes },
            unsure,
            cause: refusal
                .or(explanation.map(|found| Remark::new(found.kind, found.text())))
                .filter(|_| verdict == CardVerdict::No),
            setting: None,
            doubts: outcome.report.doubts().into_iter().cloned().collect(),
            warnings: warnings(tries, &best, value, open_end),
            tries: tries.iter().map(shown).collect(),
            is_open_ended: open_end.is_some() && outcome.engine.longest_context != value,
            shape: setup.shape.clone(),
            best,
        }
    }
}

fn with(value: Option<u64>) -> String {
    value.map_or_else(String::new, |value| format!("with {{}} = {value} "))
}

/// For a try that did not simply run out.
fn about_miss(verdict: Verdict, value: Option<u64>, managed_bytes: u64) -> Option<Remark> {
    let paging = format!(
        "its managed memory (about {}) has no room beside the rest; a real card would page it to the host, slowly",
        Size(managed_bytes)
    );
    let (code, message) = match verdict {
        Verdict::Fits | Verdict::FitsAtFirst | Verdict::RanOut | Verdict::Refused => return None,
        Verdict::CaughtRunningOut => {
            ("caught-out-of-memory", "it ran out of memory and went on, which does not count as fitting")
        }
        Verdict::DidNotTrain => {
            ("no-steps", "it ended without a step, so the limit is not memory; its data may not fill a batch")
        }
        Verdict::Retried => {
            ("retried", "a request failed and its retry succeeded; it fits only if that asked for no less")
        }
        Verdict::NeedsPaging => ("paging", &*paging),
        Verdict::TooLargeForHost => {
            ("host-memory", "it would have exhausted this host's memory, so the card may take more")
        }
    };
    Some(Remark::new(code, with(value) + message))
}

fn warnings(tries: &[Try], best: &Judged, value: Option<u64>, open_end: Option<OpenEnd>) -> Vec<Remark> {
    let report = &best.outcome.report;
    let is_said = !best.verdict.fits() && best.verdict.is_open();
    let smallest_miss = tries.iter().filter(|tried| !tried.verdict.fits() && !is_said).min_by_key(|tried| tried.value);
    let mut all =
        Vec::from_iter(smallest_miss.and_then(|miss| about_miss(miss.verdict, miss.value, best.peak.managed_bytes)));
    if best.verdict == Verdict::FitsAtFirst {
        let steps = wording::count(best.outcome.seen.steps as usize, "step");
        all.push(Remark::new(
            "later-out-of-memory",
            format!("{}it ran out of memory after {steps}; raise --steps", with(value)),
        ));
    }
    if open_end == Some(OpenEnd::NoEffect) {
        all.push(Remark::new("no-effect", "the peak does not rise with {}, so the search was given up"));
    }
    if best.verdict.fits() && value.is_some() && best.outcome.engine.longest_context == value {
        all.push(Remark::new(
            "model-limit",
            "that is the longest context that the model takes, so the limit is not memory",
        ));
    }
    let growing = findings::findings(report).into_iter().find(|finding| finding.kind == "growing");
    all.extend(growing.map(|growing| Remark::new(growing.kind, growing.title)));
    for warning in report.warnings.iter().filter(|warning| warning.clears_complete()) {
        all.push(Remark::new(&warning.code.to_string(), format!("the peak may be too low: {}", warning.message)));
    }
    all
}
