//! Whose the driver's bytes are: by library, and as in use, cached or another's at a layer's peak.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gpualloc_model::OpaquePool;
use gpualloc_report::{Breakdown, Layer, Library, Share, total};
use gpualloc_stats::read::{self, CounterSet, ParentUsage};

use super::context::{layer, used};
use super::version;
use crate::track::job::samples::Samples;
use crate::track::job::symbols::library_name;

const UNKNOWN_LIBRARY: &str = "(unknown)";

pub fn owner(library: Option<&read::Library>) -> String {
    library.map_or(UNKNOWN_LIBRARY.into(), library_name)
}

pub fn library_of(site: &read::Site) -> Option<String> {
    let library = site.library.as_deref()?;
    Some(match site.stack.first() {
        Some(read::Frame::Python { code, .. }) if code.file.ends_with(OpaquePool::NUMBA_FILE) => {
            OpaquePool::NUMBA_LIBRARY.to_owned()
        }
        _ => library_name(library),
    })
}

pub fn libraries(driver: &CounterSet) -> Vec<Library> {
    let mut by_name: BTreeMap<String, Library> = BTreeMap::new();
    for site in &driver.sites {
        let entry = by_name.entry(library_of(site).unwrap_or_else(|| UNKNOWN_LIBRARY.into()));
        let library = entry.or_insert_with_key(|name| {
            let of_pool = site.library.as_deref().filter(|_| Layer::pooled_by(name).is_some());
            let version = of_pool.and_then(|library| version::of_library(&library.path));
            Library { name: name.clone(), version, ..Library::default() }
        });
        library.live_bytes = library.live_bytes.saturating_add(site.live_bytes);
        library.reclaimed_bytes = library.reclaimed_bytes.saturating_add(site.reclaimed_bytes);
        library.at_peak_bytes = library.at_peak_bytes.saturating_add(site.at_peak_bytes);
    }
    let mut libraries: Vec<Library> = by_name.into_values().collect();
    libraries.sort_by_key(|library| Reverse(library.at_peak_bytes));
    libraries
}

pub fn breakdowns(counter_sets: &[CounterSet], samples: Option<&Samples>) -> Vec<Breakdown> {
    let has_framework = used(counter_sets).any(|counter_set| layer(counter_set).is_pool());
    let chosen = used(counter_sets).filter(|counter_set| {
        if has_framework { layer(counter_set).is_pool() } else { layer(counter_set) == Layer::DRIVER }
    });
    chosen.map(|counter_set| breakdown(counter_set, samples)).collect()
}

pub fn breakdown(counter_set: &CounterSet, samples: Option<&Samples>) -> Breakdown {
    let (layer, peak_bytes) = (layer(counter_set), counter_set.totals.peak_bytes);
    let (split, in_use_bytes, driver_bytes, kept) = match &counter_set.at_peak {
        Some(parent) => (Split::of(parent, &layer, peak_bytes), peak_bytes, parent.total_bytes, parent.kept),
        None if layer == Layer::DRIVER => {
            let split = Split::of_opaque_pools(counter_set);
            let in_use_bytes = peak_bytes.saturating_sub(split.other_libraries_bytes);
            (split, in_use_bytes, peak_bytes, counter_set.record.kept_at_peak)
        }
        None => (Split::default(), peak_bytes, peak_bytes, counter_set.record.kept_at_peak),
    };
    let taken_bytes = driver_bytes.saturating_add(kept.most_bytes);
    // Beneath a pool that sits on another pool, what `driver` held at that instant is not known.
    let samples = samples.filter(|_| layer.parent().is_none_or(|parent| parent == Layer::DRIVER));
    let sampled = samples.and_then(|samples| samples.unattributed.nearest(counter_set.totals.peak_at_ns, taken_bytes));
    Breakdown {
        layer,
        in_use_bytes,
        cached_bytes: split.cached_bytes.saturating_add(kept.least_bytes),
        stream_pools_bytes: kept.least_bytes,
        other_libraries_bytes: split.other_libraries_bytes,
        unattributed_bytes: sampled.map(|(bytes, _)| bytes),
        other_libraries: split.other_libraries,
        outside_pools_bytes: None,
    }
}

/// The driver's bytes beyond what a framework has in use.
#[derive(Default)]
pub(super) struct Split {
    pub cached_bytes: u64,
    pub other_libraries_bytes: u64,
    pub other_libraries: Vec<Share>,
}

impl Split {
    pub fn of(parent_usage: &ParentUsage, framework: &Layer, in_use_bytes: u64) -> Self {
        let shares = parent_usage
            .libraries
            .iter()
            .map(|(library, bytes)| Share { name: owner(library.as_deref()), bytes: *bytes });
        // A program does not say what fills a pool of its own, but it may be that only one library has enough.
        let could_fill = |share: &Share| Layer::pooled_by(&share.name).is_none() && share.bytes >= in_use_bytes;
        let is_told = framework.is_programs() && shares.clone().filter(could_fill).count() == 1;
        let (own, mut other_libraries): (Vec<_>, Vec<_>) = shares.partition(|share| {
            Layer::pooled_by(&share.name).as_ref() == Some(framework) || (is_told && could_fill(share))
        });
        let own_bytes = total(own.iter().map(|share| share.bytes));
        // A parent that is a pool itself may not tell which library asked it.
        let on_pool = framework.is_programs() || framework.parent().is_some_and(|parent| parent.is_pool());
        let least_bytes = own_bytes.max(if on_pool { in_use_bytes } else { 0 });
        let pool_bytes = parent_usage.pool_bytes.unwrap_or(least_bytes).min(parent_usage.total_bytes);
        let other_libraries_bytes = parent_usage.total_bytes - pool_bytes;

        // A framework's library can allocate outside its pool, and another library can fill it.
        let outside_pool =
            own.into_iter().next().map(|share| Share { bytes: own_bytes.saturating_sub(pool_bytes), ..share });
        other_libraries.extend(outside_pool);
        other_libraries.sort_by_key(|share| Reverse(share.bytes));
        let mut unnamed_bytes = other_libraries_bytes;
        for share in other_libraries.iter_mut().rev() {
            share.bytes = share.bytes.min(unnamed_bytes);
            unnamed_bytes -= share.bytes;
        }
        other_libraries.retain(|share| share.bytes != 0);
        Self { cached_bytes: pool_bytes.saturating_sub(in_use_bytes), other_libraries_bytes, other_libraries }
    }

    /// At the peak of a process that has no framework. What those pools hold is not known to be in use.
    fn of_opaque_pools(driver: &CounterSet) -> Self {
        let pools = libraries(driver).into_iter().filter(|library| OpaquePool::filled_by(&library.name).is_some());
        let shares = pools.map(|library| Share { name: library.name, bytes: library.at_peak_bytes });
        let other_libraries: Vec<Share> = shares.filter(|share| share.bytes != 0).collect();
        let other_libraries_bytes = total(other_libraries.iter().map(|share| share.bytes));
        Self { cached_bytes: 0, other_libraries_bytes, other_libraries }
    }
}
