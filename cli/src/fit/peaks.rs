//! What a try took of its cards.

use gpualloc_report::findings::OutOfMemory;
use gpualloc_report::{Device, JoinedUsage, Layer, Report, total};
use serde::{Deserialize, Serialize};

use super::trend::{Miss, Sample};
use crate::simulate::Card;

/// On the job's fullest card, with the contexts.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Peak {
    /// With managed memory, and without what a framework only kept in its cache.
    pub needed_bytes: u64,
    pub taken_bytes: u64,
    pub managed_bytes: u64,
}

impl Peak {
    /// NVML is only sampled, so it starts from the exact peaks.
    pub fn of(report: &Report, card: &Card) -> Self {
        let usages = report.usages();
        let on_device = |device: &Device| {
            let driver = device.layers.get(&Layer::DRIVER).cloned().unwrap_or_default();
            let (at_s, all) =
                (driver.peak_at_s.unwrap_or(0.0), usages.iter().filter(|one| one.usage.uuid == device.uuid));
            let present = all.clone().filter(|JoinedUsage { process, .. }| {
                process.started_s <= at_s && process.ended_s.is_none_or(|end_s| end_s >= at_s)
            });
            let contexts_bytes =
                total(present.clone().map(|one| unattributed_bytes(one, card))).max(card.context_bytes);
            let largest = all.clone().map(|one| in_use_bytes(one) + unattributed_bytes(one, card)).max().unwrap_or(0);
            let together = total(present.map(in_use_bytes)).min(driver.peak_bytes) + contexts_bytes;
            let managed_bytes = total(all.map(|one| one.usage.peak_bytes(&Layer::MANAGED)));
            Self {
                needed_bytes: total([largest.max(together), managed_bytes]),
                taken_bytes: total([driver.peak_bytes, contexts_bytes]).min(card.total_bytes),
                managed_bytes,
            }
        };
        report.devices.iter().map(on_device).max().unwrap_or_default()
    }
}

/// What the process holds that it did not allocate: the context, and whatever else NVML was seen to count.
fn unattributed_bytes(joined: &JoinedUsage, card: &Card) -> u64 {
    let seen = joined.usage.breakdowns.iter().filter_map(|breakdown| breakdown.unattributed_bytes);
    seen.fold(card.context_bytes, u64::max)
}

/// A pool's peak with what other libraries held beside it, or else the driver's.
fn in_use_bytes(joined: &JoinedUsage) -> u64 {
    let usage = joined.usage;
    let Some((layer, counter)) = usage.main_layer().filter(|(layer, _)| layer.is_pool()) else {
        return usage.peak_bytes(&Layer::DRIVER);
    };
    let breakdown = usage.breakdowns.iter().find(|breakdown| breakdown.layer == *layer);
    let with_outside = usage.breakdowns.iter().filter(|breakdown| breakdown.outside_pools_bytes.is_some());
    let at_own_peak = total([counter.peak_bytes, breakdown.map_or(0, |breakdown| breakdown.other_libraries_bytes)]);
    with_outside.map(|breakdown| breakdown.in_use_bytes).fold(at_own_peak, u64::max)
}

pub fn miss(report: &Report) -> Option<Miss> {
    let OutOfMemory { joined, failure, .. } = OutOfMemory::of(report)?;
    let (free_bytes, stranded_bytes) = match joined.usage.layers.get(&failure.layer)?.limit_bytes {
        Some(limit_bytes) => (limit_bytes.saturating_sub(failure.live_bytes), None),
        None => (failure.device_free_bytes?, failure.cached_bytes),
    };
    Some(Miss { shortfall_bytes: failure.requested_bytes.saturating_sub(free_bytes), stranded_bytes })
}

/// `room_bytes` is what the card has beside a context and the margin.
pub fn sample(value: u64, report: &Report, card: &Card, room_bytes: u64) -> Option<Sample> {
    let (_, counter) = report.usages_by_need().first()?.usage.main_layer()?;
    // JAX and TensorFlow take their whole limit at the start, so only the part of it that they use tells anything.
    if let Some(limit_bytes) = counter.limit_bytes.filter(|&bytes| bytes > 0) {
        let needed_bytes = (counter.peak_bytes as f64 / limit_bytes as f64 * room_bytes as f64) as u64;
        return Some(Sample { value, needed_bytes, taken_bytes: needed_bytes });
    }
    let peak = Peak::of(report, card);
    let [needed_bytes, taken_bytes] = [peak.needed_bytes, peak.taken_bytes + peak.managed_bytes]
        .map(|bytes| bytes.saturating_sub(card.context_bytes));
    Some(Sample { value, needed_bytes, taken_bytes })
}
