//! An out-of-memory failure: who held what at that instant.

use gpualloc_report::{Failure, Layer, MOST_UNATTRIBUTED_BYTES, Share, total};
use gpualloc_stats::layout::UNKNOWN;
use gpualloc_stats::read::{self, CounterSet};

use super::breakdown::{Split, owner};
use super::context::Context;
use super::sites::{Sites, largest};
use super::{categories, histories, keepers};
use crate::track::job::samples::Samples;

/// A sample that is further from a failure than this does not speak for it.
const NEAR_NS: u64 = 1_000_000_000;

impl Context<'_> {
    /// Oldest first.
    pub(super) fn failures(&self, device: &read::Device, samples: Option<&Samples>, sites: &Sites) -> Vec<Failure> {
        let mut all: Vec<_> = device
            .counter_sets
            .iter()
            .flat_map(|counter_set| counter_set.failures.iter().map(move |one| (counter_set, one)))
            .collect();
        all.sort_by_key(|(_, failure)| failure.record.number);
        all.into_iter()
            .map(|(counter_set, failure)| self.failure(device, counter_set, failure, samples, sites))
            .collect()
    }

    fn failure(
        &self,
        device: &read::Device,
        counter_set: &CounterSet,
        failure: &read::Failure,
        samples: Option<&Samples>,
        sites: &Sites,
    ) -> Failure {
        let layer = Layer::named(&counter_set.layer);
        let split = layer.is_pool().then(|| Split::of(&failure.parent_usage, &layer, failure.record.live_bytes));
        let stands = failure.record.recovered == 0;
        let (step, phase) = self.step_and_phase(failure.record.moment);
        let search = counter_set.searches.iter().find(|search| search.record.failure == failure.record.number);
        let search = search.map(|search| self.search(counter_set, search, sites));
        let (shape, dtype) = failure.request.clone().map(|request| (request.shape, request.dtype)).unzip();
        let live_then = |one: &CounterSet| {
            let bytes = failure.record.layers.get(one.record.layer_number as usize).filter(|&&bytes| bytes != 0)?;
            Some((Layer::named(&one.layer), *bytes))
        };
        Failure {
            shape,
            dtype,
            input: failure.input.as_ref().map(largest),
            fitted_input: failure.fitted_input.as_ref().map(largest),
            keepers: keepers::of(&search),
            search,
            layer,
            requested_bytes: failure.record.requested_bytes,
            live_bytes: failure.record.live_bytes,
            cached_bytes: split.as_ref().map(|split| split.cached_bytes),
            other_libraries_bytes: split.as_ref().map(|split| split.other_libraries_bytes),
            other_libraries: split.map_or_else(|| other_libraries(failure), |split| split.other_libraries),
            other_processes_bytes: samples.and_then(|samples| other_processes_bytes(device, failure, samples)),
            host_bytes: samples.and_then(|samples| host_bytes(device, failure, samples)),
            device_free_bytes: free_bytes(failure),
            tid: failure.thread.as_ref().map(|thread| thread.tid),
            thread_name: failure.thread.as_ref().map(|thread| thread.name.clone()),
            at_s: self.seconds(failure.record.at_ns),
            step,
            phase,
            layers: device.counter_sets.iter().filter_map(live_then).collect(),
            categories: categories::by_name(failure.record.categories),
            recovered: !stands,
            later_allocs: stands.then(|| counter_set.totals.allocs.saturating_sub(failure.record.progress.allocs)),
            stack: self.frames(&failure.stack),
            holders: self.holders(failure),
            pool: self.pool_map(failure),
            older_blocks: histories::older_blocks(counter_set, failure, sites),
            progress: stands.then(|| self.progress(failure.record.progress)),
            // The rest are verdicts, which are added once all has been measured.
            ..Failure::default()
        }
    }
}

fn free_bytes(failure: &read::Failure) -> Option<u64> {
    Some(failure.record.device_free_bytes).filter(|&bytes| bytes != UNKNOWN)
}

/// For a request to the driver itself.
fn other_libraries(failure: &read::Failure) -> Vec<Share> {
    let others =
        failure.parent_usage.libraries.iter().filter(|(library, _)| library.is_some() && *library != failure.library);
    others.map(|(library, bytes)| Share { name: owner(library.as_deref()), bytes: *bytes }).collect()
}

fn driver_bytes(failure: &read::Failure) -> u64 {
    failure.parent_usage.total_bytes.saturating_add(failure.parent_usage.kept.most_bytes)
}

/// What was neither free nor held through CUDA, on a card whose memory is the host's. It includes a context that no
/// sample had shown.
fn host_bytes(device: &read::Device, failure: &read::Failure, samples: &Samples) -> Option<u64> {
    let others = other_processes_bytes(device, failure, samples).filter(|_| samples.shares_host_memory)?;
    let own = driver_bytes(failure);
    let context = samples.unattributed.nearest(failure.record.at_ns, own).map_or(0, |(bytes, _)| bytes);
    Some(device.record.total_bytes.saturating_sub(total([free_bytes(failure)?, own, context, others])))
}

/// At the instant of the failure. None if the samples do not tell.
fn other_processes_bytes(device: &read::Device, failure: &read::Failure, samples: &Samples) -> Option<u64> {
    let driver_bytes = driver_bytes(failure);
    let sampled = samples.others.nearest(failure.record.at_ns, 0);
    if samples.shares_host_memory {
        // What the driver's figures leave over is partly the host's.
        return sampled.filter(|&(_, distance_ns)| distance_ns <= NEAR_NS).map(|(bytes, _)| bytes);
    }
    let Some(free_bytes) = free_bytes(failure) else {
        // Without the driver's figure to check it by, it must be the same before and after.
        return sampled.filter(|&(_, distance_ns)| distance_ns == 0).map(|(bytes, _)| bytes);
    };
    // Both figures are of that instant. What they leave is the other processes' and this one's context.
    let rest_bytes = device.record.total_bytes.saturating_sub(total([free_bytes, driver_bytes]));
    if let Some((unattributed_bytes, _)) = samples.unattributed.nearest(failure.record.at_ns, driver_bytes) {
        return Some(rest_bytes.saturating_sub(unattributed_bytes));
    }
    let (bytes, distance_ns) = sampled?;
    (distance_ns <= NEAR_NS && rest_bytes.checked_sub(bytes)? <= MOST_UNATTRIBUTED_BYTES).then_some(bytes)
}
