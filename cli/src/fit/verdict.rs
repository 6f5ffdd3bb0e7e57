//! What a try's outcome means.

use gpualloc_report::findings::OutOfMemory;
use gpualloc_report::{Layer, Placed, Report, total};

use super::search::Sample;
use super::trial::{Ending, Outcome};
use super::watch::steps_taken;
use crate::simulate::Card;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Fits,
    /// It took its steps, and ran out in a later one before it was ended.
    FitsAtFirst,
    RanOut,
    /// It ran out and went on. It caught the error and may have skipped the batch, or it never read the JAX result that
    /// holds the error. Neither is a fit.
    CaughtRunningOut,
    /// It ended well with no step, though it takes steps with a smaller value. Its data may not fill one batch.
    DidNotTrain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Failed,
    NoCuda,
    TimedOut,
}

impl Verdict {
    /// What happens after `steps` steps does not count, since it is chance how much of that a try gets to do.
    pub fn of(outcome: &Outcome, steps: u64, takes_steps: bool) -> Result<Self, Reason> {
        let Outcome { ending, report, .. } = outcome;
        let taken = steps_taken(report);
        if let Some(found) = OutOfMemory::of(report) {
            let failures = report.usages().into_iter().flat_map(|placed| &placed.usage.failures);
            let first_step = failures.filter(|failure| !failure.recovered).filter_map(|failure| failure.step).min();
            let went_on =
                found.survived || matches!(ending, Ending::AfterItsSteps | Ending::AfterRunningOut { again: true });
            // Only the newest failures are kept.
            let may_have_failed_sooner = went_on && found.placed.usage.failures_dropped > 0;
            return Ok(match first_step {
                Some(step) if step > steps && !may_have_failed_sooner => Self::FitsAtFirst,
                _ if went_on => Self::CaughtRunningOut,
                _ => Self::RanOut,
            });
        }
        match ending {
            Ending::AtTimeout(_) => Err(Reason::TimedOut),
            _ if taken >= steps => Ok(Self::Fits),
            _ if !report.succeeded() => Err(Reason::Failed),
            _ if takes_steps && taken == 0 => Ok(Self::DidNotTrain),
            _ if report.usages().iter().all(|placed| placed.need_bytes() == 0) => Err(Reason::NoCuda),
            _ => Ok(Self::Fits),
        }
    }

    pub fn fits(self) -> bool {
        matches!(self, Self::Fits | Self::FitsAtFirst)
    }
}

/// What the process holds that it did not allocate: the context, and whatever else NVML was seen to count.
fn unattributed_bytes(placed: &Placed, card: &Card) -> u64 {
    let seen = placed.usage.breakdowns.iter().filter_map(|breakdown| breakdown.unattributed_bytes);
    seen.fold(card.context_bytes, u64::max)
}

/// The most that the job held on one card, contexts included. NVML is only sampled, so it starts from the exact peak.
pub fn peak_bytes(report: &Report, card: &Card) -> u64 {
    let usages = report.usages();
    let on_device = report.devices.iter().filter_map(|device| {
        let driver = device.layers.get(&Layer::DRIVER)?;
        let at_s = driver.peak_at_s.unwrap_or(0.0);
        let present = usages.iter().filter(|Placed { process, usage, .. }| {
            usage.uuid == device.uuid && process.started_s <= at_s && process.ended_s.is_none_or(|end_s| end_s >= at_s)
        });
        let contexts_bytes = total(present.map(|placed| unattributed_bytes(placed, card))).max(card.context_bytes);
        Some(driver.peak_bytes.saturating_add(contexts_bytes))
    });
    let sampled = usages.iter().map(|placed| placed.usage.peak_bytes(&Layer::NVML));
    on_device.chain(sampled).max().unwrap_or(0).min(card.total_bytes)
}

/// By how much the card was too small for the request that failed.
pub fn shortfall_bytes(report: &Report) -> Option<u64> {
    let OutOfMemory { placed, failure, .. } = OutOfMemory::of(report)?;
    let free_bytes = match placed.usage.layers.get(&failure.layer)?.limit_bytes {
        Some(limit_bytes) => limit_bytes.saturating_sub(failure.live_bytes),
        None => failure.device_free_bytes?,
    };
    failure.requested_bytes.checked_sub(free_bytes)
}

pub fn sample(value: u64, report: &Report, card: &Card) -> Option<Sample> {
    let fullest = *report.usages_by_need().first()?;
    let (layer, counter) = fullest.usage.main_layer()?;
    // JAX and TensorFlow take their whole limit at the start, so only the part of it that they use tells anything.
    if let Some(limit_bytes) = counter.limit_bytes.filter(|&bytes| bytes > 0) {
        let room_bytes = card.total_bytes - card.context_bytes;
        let needed_bytes = (counter.peak_bytes as f64 / limit_bytes as f64 * room_bytes as f64) as u64;
        return Some(Sample { value, needed_bytes, taken_bytes: needed_bytes });
    }
    let breakdown = fullest.usage.breakdowns.iter().find(|breakdown| breakdown.layer == *layer && layer.is_framework());
    let beside_bytes = breakdown.map_or(0, |breakdown| breakdown.other_libraries_bytes);
    let needed_bytes =
        total([counter.peak_bytes, beside_bytes, unattributed_bytes(&fullest, card) - card.context_bytes]);
    Some(Sample { value, needed_bytes, taken_bytes: peak_bytes(report, card).saturating_sub(card.context_bytes) })
}
