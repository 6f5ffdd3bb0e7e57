//! An out-of-memory failure: who held what at that instant.

use gpualloc_report::sorting::Sort;
use gpualloc_report::{Failure, Layer, MOST_UNATTRIBUTED_BYTES, Share, total};
use gpualloc_stats::read::{self, CounterSet};

use super::breakdown::{Split, owner};
use super::{Context, categories};
use crate::track::job::samples::Samples;

/// A sample that is further from a failure than this does not speak for it.
const NEAR_NS: u64 = 1_000_000_000;

impl Context<'_> {
    /// Oldest first.
    pub(super) fn failures(&self, device: &read::Device, samples: Option<&Samples>) -> Vec<Failure> {
        let mut all: Vec<_> = device
            .counter_sets
            .iter()
            .flat_map(|counter_set| counter_set.failures.iter().map(move |one| (counter_set, one)))
            .collect();
        all.order_by_key(|(_, failure)| failure.number);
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
        let stands = !failure.recovered;
        let (step, phase) = self.step_and_phase(failure.moment);
        Failure {
            layer,
            requested_bytes: failure.requested_bytes,
            live_bytes: failure.live_bytes,
            cached_bytes: split.as_ref().map(|split| split.cached_bytes),
            other_libraries_bytes: split.as_ref().map(|split| split.other_libraries_bytes),
            other_libraries: split.map_or_else(|| other_libraries(failure), |split| split.other_libraries),
            other_processes_bytes: samples.and_then(|samples| other_processes_bytes(device, failure, samples)),
            device_free_bytes: failure.device_free_bytes,
            // It takes the whole job to decide.
            cause: None,
            tid: failure.thread.as_ref().map(|thread| thread.tid),
            thread_name: failure.thread.as_ref().map(|thread| thread.name.clone()),
            at_s: self.seconds(failure.at_ns),
            step,
            phase,
            layers: failure.layers.iter().map(|(layer, bytes)| (Layer::named(layer.name()), *bytes)).collect(),
            categories: categories::by_name(failure.categories),
            recovered: failure.recovered,
            stack: self.frames(&failure.stack),
            holders: self.holders(failure),
            growth: if stands { self.growth_in(&device.counter_sets, counter_set, Some(failure)) } else { Vec::new() },
            pool: self.pool_map(failure),
            earlier_failure: stands.then(|| self.earlier_failure(counter_set, failure)).flatten(),
        }
    }
}

/// For a request to the driver itself.
fn other_libraries(failure: &read::Failure) -> Vec<Share> {
    let others =
        failure.parent_usage.libraries.iter().filter(|(module, _)| module.is_some() && *module != failure.library);
    others.map(|(module, bytes)| Share { name: owner(module.as_deref()), bytes: *bytes }).collect()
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
