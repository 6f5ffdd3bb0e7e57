//! An out-of-memory failure: who held what at that instant, and the likely cause.

use gpualloc_report::{Cause, Failure, Holder, Layer, total};
use gpualloc_stats::read::{self, CounterSet};

use super::breakdown::Split;
use super::{Context, categories};
use crate::track::job::samples::Samples;

/// PyTorch rounds what it asks of the driver up by as much as this.
const ROUNDING_BYTES: u64 = 20 << 20;
/// On a card that a job has filled by itself, any small cache or neighbour would cover the last request. To be blamed,
/// it must hold more than this part of the memory.
const NOTABLE_PART: u64 = 20;

/// A sample that is further from a failure than this does not speak for it.
const NEAR_NS: u64 = 1_000_000_000;
/// What a context, its kernels and the driver's own reserve can plausibly take.
const MOST_UNATTRIBUTED_BYTES: u64 = 2 << 30;

impl Context<'_> {
    /// Oldest first.
    pub(super) fn failures(&self, device: &read::Device, samples: Option<&Samples>) -> Vec<Failure> {
        let mut all: Vec<_> = device
            .counter_sets
            .iter()
            .flat_map(|counter_set| counter_set.failures.iter().map(move |one| (counter_set, one)))
            .collect();
        all.sort_by_key(|(_, failure)| failure.number);
        all.into_iter().map(|(counter_set, failure)| self.failure(device, counter_set, failure, samples)).collect()
    }

    fn failure(
        &self,
        device: &read::Device,
        counter_set: &CounterSet,
        failure: &read::Failure,
        samples: Option<&Samples>,
    ) -> Failure {
        let layer = Layer::named(&counter_set.layer);
        let split = layer.is_framework().then(|| Split::of(&failure.parent_usage, &layer, failure.live_bytes));
        let holder =
            |holder: &read::Holder| Holder { live_bytes: holder.live_bytes, stack: self.frames(&holder.stack) };
        let (step, phase) = self.step_and_phase(failure.moment);
        let converted = Failure {
            layer,
            requested_bytes: failure.requested_bytes,
            live_bytes: failure.live_bytes,
            cached_bytes: split.as_ref().map(|split| split.cached_bytes),
            other_libraries_bytes: split.as_ref().map(|split| split.other_libraries_bytes),
            other_processes_bytes: samples.and_then(|samples| other_processes_bytes(device, failure, samples)),
            device_free_bytes: failure.device_free_bytes,
            cause: None,
            tid: failure.thread.as_ref().map(|thread| thread.tid),
            thread_name: failure.thread.as_ref().map(|thread| thread.name.clone()),
            at_s: self.seconds(failure.at_ns),
            step,
            phase,
            categories: categories::by_name(failure.categories),
            recovered: failure.recovered,
            stack: self.frames(&failure.stack),
            holders: failure.holders.iter().map(holder).collect(),
        };
        Failure { cause: Some(cause(&converted, device.total_bytes, counter_set.limit_bytes).into()), ..converted }
    }
}

/// At the instant of the failure. None if the samples do not tell.
fn other_processes_bytes(device: &read::Device, failure: &read::Failure, samples: &Samples) -> Option<u64> {
    let driver_bytes = failure.parent_usage.total_bytes.saturating_add(failure.parent_usage.kept.most_bytes);
    let sampled = samples.others.nearest(failure.at_ns, 0);
    let Some(free_bytes) = failure.device_free_bytes else {
        // Without the driver's figure to check it by, it must be the same before and after.
        return sampled.filter(|&(_, distance_ns)| distance_ns == 0).map(|(bytes, _)| bytes);
    };
    // Both figures are of that instant. What they leave is the other processes' and this one's context.
    let rest_bytes = device.total_bytes.saturating_sub(total([free_bytes, driver_bytes]));
    if let Some((unattributed_bytes, _)) = samples.unattributed.nearest(failure.at_ns, driver_bytes) {
        return Some(rest_bytes.saturating_sub(unattributed_bytes));
    }
    let (bytes, distance_ns) = sampled?;
    (distance_ns <= NEAR_NS && rest_bytes.checked_sub(bytes)? <= MOST_UNATTRIBUTED_BYTES).then_some(bytes)
}

fn cause(failure: &Failure, card_bytes: u64, limit_bytes: Option<u64>) -> Cause {
    let [cached, libraries, others] =
        [failure.cached_bytes, failure.other_libraries_bytes, failure.other_processes_bytes]
            .map(|bytes| bytes.unwrap_or(0));
    // The driver cannot be asked on a thread that has no context there.
    let unaccounted = || Some(card_bytes.saturating_sub(total([failure.live_bytes, cached, libraries, others])));
    let free = failure.device_free_bytes.or_else(|| limit_bytes.and_then(|_| unaccounted())).unwrap_or(0);
    let wanted = failure.requested_bytes;
    let pool_bytes = failure.live_bytes.saturating_add(cached);
    let past_limit = limit_bytes.is_some_and(|limit| failure.live_bytes.saturating_add(wanted) > limit);
    let card_had_room = failure.layer.is_framework() && free >= wanted.saturating_add(ROUNDING_BYTES);
    let fragmented = !past_limit && cached.saturating_add(free) >= wanted && cached > pool_bytes / NOTABLE_PART;
    let crowded = total([others, cached, free]) >= wanted && others > card_bytes / NOTABLE_PART;
    match () {
        _ if fragmented && cached >= wanted && (!crowded || cached >= others) => Cause::Fragmentation,
        _ if card_had_room || (past_limit && cached.saturating_add(free) >= wanted) => Cause::Limit,
        _ if fragmented && (!crowded || cached >= others) => Cause::Fragmentation,
        _ if crowded => Cause::Neighbour,
        _ => Cause::Size,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// On a card of 16,000 MiB. Sizes are MiB.
    fn cause_of([wanted, live, cached, free, others]: [u64; 5], limit: Option<u64>) -> Cause {
        let failure = serde_json::json!({
            "layer": "torch", "requested_bytes": wanted << 20, "live_bytes": live << 20, "cached_bytes": cached << 20,
            "device_free_bytes": free << 20, "other_processes_bytes": others << 20,
            "at_s": 0, "recovered": false, "stack": [], "holders": [],
        });
        cause(&serde_json::from_value(failure).unwrap(), 16_000 << 20, limit.map(|limit| limit << 20))
    }

    #[test]
    fn what_would_have_made_room_is_blamed() {
        assert_eq!(cause_of([2000, 8000, 7000, 1000, 0], None), Cause::Fragmentation);
        assert_eq!(cause_of([2000, 5000, 0, 1000, 10_000], None), Cause::Neighbour);
        assert_eq!(cause_of([2000, 4000, 0, 12_000, 0], None), Cause::Limit);
        assert_eq!(cause_of([5000, 8000, 4000, 4000, 0], Some(12_000)), Cause::Limit);
        assert_eq!(cause_of([20_000, 100, 1000, 5000, 9900], None), Cause::Size);
    }

    #[test]
    fn a_small_cache_or_neighbour_is_not_blamed_for_a_full_card() {
        assert_eq!(cause_of([20, 15_600, 90, 10, 300], None), Cause::Size);
    }
}
