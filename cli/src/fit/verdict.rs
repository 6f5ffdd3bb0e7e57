//! What a try's outcome means.

use gpualloc_report::findings::OutOfMemory;
use gpualloc_report::{Growth, JoinedUsage, growing, wording};
use serde::{Deserialize, Serialize};

use super::outcome::{Ending, Outcome};
use super::peaks::Peak;
use super::question::{FIRST_STEPS, Length};
use super::seen::Evidence;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    Fits,
    /// It took the steps of `--steps`, and ran out in a later one before it was ended.
    FitsAtFirst,
    RanOut,
    /// A serving engine found too little memory, and said so.
    Refused,
    /// It ran out and went on. It caught the error and may have skipped the batch, or it never read the JAX result that
    /// holds the error. Neither is a fit.
    CaughtRunningOut,
    /// It ended well with no step, though it takes steps with a smaller value. Its data may not fill one batch.
    DidNotTrain,
    /// With no pool to speak for it, a program's own smaller retry looks like an allocator's.
    Retried,
    /// Its managed memory has no room beside the rest.
    NeedsPaging,
    /// The host has too little memory to simulate it.
    TooLargeForHost,
}

/// Why a try says nothing about memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Failed,
    NoCuda,
    TimedOut,
    HostMemory,
}

#[derive(Clone, Serialize)]
pub struct Remark {
    pub code: String,
    pub message: String,
}

impl Remark {
    pub fn new(code: &str, message: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into() }
    }
}

/// What else is known when a try is judged.
pub struct Circumstances {
    pub length: Length,
    /// What the card offers, less the margin.
    pub usable_bytes: u64,
    /// These two are about the card's earlier tries.
    pub has_taken_steps: bool,
    pub has_fitted: bool,
}

impl Verdict {
    pub fn of(outcome: &Outcome, peak: Peak, given: &Circumstances) -> Result<Self, Reason> {
        let Outcome { ending, report, seen, .. } = outcome;
        if outcome.engine.refusal.is_some() {
            return Ok(Self::Refused);
        }
        if let Some(found) = OutOfMemory::of(report) {
            return Ok(Self::of_failure(outcome, &found, given.length));
        }
        // What happens after the steps does not count here, since it is chance how much of that a try gets to do.
        let has_steps = seen.steps >= given.length.steps().unwrap_or(FIRST_STEPS);
        let usages = report.usages();
        let retried: Vec<&JoinedUsage> = usages.iter().filter(|joined| has_retried(joined)).collect();
        let is_pytorchs =
            |joined: &&JoinedUsage| joined.usage.libraries.iter().any(|one| one.name.starts_with("libc10_cuda"));
        match ending {
            Ending::ForTheHost(_) if given.has_fitted && !has_steps => Ok(Self::TooLargeForHost),
            Ending::ForTheHost(_) if !has_steps => Err(Reason::HostMemory),
            Ending::AtTimeout(_) if !has_steps => Err(Reason::TimedOut),
            _ if has_failed(outcome) && (!has_steps || *ending == Ending::AfterItsSteps) => Err(Reason::Failed),
            // Without its cache PyTorch never asks again, so the program has.
            _ if retried.iter().any(is_pytorchs) => Ok(Self::CaughtRunningOut),
            _ if !retried.is_empty() => Ok(Self::Retried),
            _ if given.has_taken_steps && seen.steps == 0 => Ok(Self::DidNotTrain),
            _ if peak.managed_bytes > 0 && peak.needed_bytes > given.usable_bytes => Ok(Self::NeedsPaging),
            _ if peak.managed_bytes == 0 && usages.iter().all(|joined| joined.need_bytes() == 0) => Err(Reason::NoCuda),
            _ => Ok(Self::Fits),
        }
    }

    fn of_failure(outcome: &Outcome, found: &OutOfMemory, length: Length) -> Self {
        let failures = outcome.report.usages().into_iter().flat_map(|joined| &joined.usage.failures);
        let first_step = failures.filter(|failure| !failure.recovered).filter_map(|failure| failure.step).min();
        let idle_steps = outcome.seen.most(|one| one.idle_steps);
        // A try can be ended while the program is dying.
        let has_stepped_on = first_step.is_none_or(|step| step <= outcome.seen.steps + idle_steps);
        let went_on = found.survived
            || outcome.ending == Ending::AfterRunningOut { again: true }
            || (outcome.ending == Ending::AfterItsSteps && has_stepped_on);
        // Only the newest failures are kept.
        let may_have_failed_sooner = went_on && found.joined.usage.failures_dropped > 0;
        match (first_step, length) {
            (Some(step), Length::Asked(steps)) if step > steps + idle_steps && !may_have_failed_sooner => {
                Self::FitsAtFirst
            }
            _ if went_on => Self::CaughtRunningOut,
            _ => Self::RanOut,
        }
    }

    pub fn fits(self) -> bool {
        matches!(self, Self::Fits | Self::FitsAtFirst)
    }

    /// It is not known to fit, and a real card might run it all the same.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Retried | Self::NeedsPaging | Self::TooLargeForHost)
    }
}

fn has_retried(joined: &JoinedUsage) -> bool {
    joined.usage.main_layer().is_some_and(|(layer, _)| !layer.is_pool()) && !joined.usage.failures.is_empty()
}

pub fn has_failed(Outcome { ending, report, seen, .. }: &Outcome) -> bool {
    !seen.failed.is_empty() || (*ending == Ending::ByItself && !report.succeeded())
}

/// Whether it ran to its end with nothing left out. A server's end is when it is ready.
pub fn is_complete(outcome: &Outcome) -> bool {
    let Outcome { ending, report, seen, engine, .. } = outcome;
    let has_ended =
        (*ending == Ending::ByItself && report.succeeded()) || (*ending == Ending::OnEnginesWord && engine.is_ready);
    has_ended && !has_failed(outcome) && seen.most(|one| one.skipped_batches) == 0
}

/// For a try that fitted: what it did not see and is known to matter, each with what would settle it.
pub fn unseen(outcome: &Outcome, length: Length) -> Vec<Remark> {
    let Outcome { ending, report, seen, output, .. } = outcome;
    let judges_rest = !matches!(length, Length::Asked(_)) && !is_complete(outcome);
    let noted = seen.evidence.values().flat_map(|Evidence { unseen, .. }| unseen);
    let mut all: Vec<Remark> = Vec::new();
    for (code, message) in noted.filter(|(code, _)| judges_rest || *code == "no-steps") {
        all.extend(all.iter().all(|known| known.code != *code).then(|| Remark::new(code, message)));
    }
    if let Some(pid) = seen.starting.first().filter(|_| ![Ending::ByItself, Ending::OnEnginesWord].contains(ending)) {
        let message =
            format!("process {pid} held memory, and had not begun its work; let it take a step, or end by itself");
        all.push(Remark::new("still-starting", message));
    }
    if !judges_rest {
        return all;
    }
    let steps = wording::count(seen.steps as usize, "step");
    let stop = match ending {
        Ending::AtTimeout(_) => Some("it reached --timeout, which you could raise".to_owned()),
        Ending::ForTheHost(_) => Some("it nearly exhausted this host's memory, and needs a larger one".to_owned()),
        _ if has_failed(outcome) => {
            let error = output.lines().rfind(|line| line.contains("Error")).map(|line| format!(" ({})", line.trim()));
            Some(format!("it failed{}", error.unwrap_or_default()))
        }
        _ => None,
    };
    all.extend(stop.map(|why| Remark::new("stopped", format!("after {steps} {why}; --steps judges only its start"))));
    // Only training is shortened, so passes that end no step have all run in a job that has ended.
    let goes_on = |line: &&Growth| line.bytes_per_pass.is_none() || *ending != Ending::ByItself;
    if growing(report).iter().any(|layer| layer.joined.is_some() && layer.lines.iter().any(goes_on)) {
        let message =
            "it keeps more memory with each step, and not all were taken; fix that, or give --steps the job's length";
        all.push(Remark::new("later-growth", message));
    }
    all
}
