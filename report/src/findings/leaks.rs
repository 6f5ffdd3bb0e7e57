//! What is worth saying about memory that was not freed.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::OutOfMemory;
use crate::format::{Layer, Process, Report, Site};
use crate::sites::Holding;
use crate::text::Size;
use crate::wording::Names;

pub struct Leak<'a> {
    pub title: String,
    pub bytes: u64,
    layer: Layer,
    sites: &'a [Site],
}

impl Leak<'_> {
    pub fn holdings(&self) -> Vec<Holding> {
        let sites = self.sites.iter().filter(|site| site.layer == self.layer && !site.is_cache());
        Holding::of_sites(sites, Site::unfreed_bytes)
    }
}

/// A job that was killed or ran out of memory had no chance to free anything.
fn ended_in_order(report: &Report) -> bool {
    !report.was_killed() && OutOfMemory::of(report).is_none_or(|failure| failure.survived)
}

/// What ended processes took for themselves and never gave back, largest first.
pub fn leaks(report: &Report) -> Vec<Leak<'_>> {
    let (names, mut leaks) = (Names::of(report), Vec::new());
    if !ended_in_order(report) {
        return leaks;
    }
    let mut add = |process: &Process, layer: Layer, bytes: u64, place: String, sites| {
        if !process.running && bytes > negligible_bytes(process) {
            let kind = if layer == Layer::DRIVER { String::new() } else { format!(" of {layer} memory") };
            let owner = if names.several_processes { format!(" by {}", names.process(process)) } else { String::new() };
            leaks.push(Leak {
                title: format!("Never freed{owner}: {}{kind}{place}", Size(bytes)),
                bytes,
                layer,
                sites,
            });
        }
    };
    // A server keeps its weights and its cache until it is stopped.
    for joined in report.usages().into_iter().filter(|joined| !joined.usage.is_server()) {
        for layer in [Layer::DRIVER, Layer::MANAGED] {
            let (bytes, place) = (joined.usage.unfreed_bytes(&layer), format!(" on {}", names.device_of(joined)));
            add(joined.process, layer, bytes, place, &joined.usage.sites);
        }
    }
    for process in &report.processes {
        add(process, Layer::PINNED, process.unfreed_bytes(&Layer::PINNED), String::new(), &process.sites);
    }
    leaks.sort_by_key(|leak| Reverse(leak.bytes));
    leaks
}

/// What `--max-leak` and [`leaks`] leave out, because its owner keeps freed memory and does not show how much. For each
/// such owner, the most that one process left on one device or on the host.
pub fn left_in_opaque_pools(report: &Report) -> Vec<String> {
    if !ended_in_order(report) {
        return Vec::new();
    }
    let ended = report.processes.iter().filter(|process| !process.running);
    let places = ended.flat_map(|process| process.devices.iter().map(|usage| &usage.sites).chain([&process.sites]));
    let mut most = BTreeMap::new();
    for sites in places {
        let mut here = BTreeMap::new();
        for (site, pool) in sites.iter().filter_map(|site| Some((site, site.opaque_pool()?))) {
            let sum: &mut u64 = here.entry((pool.title, pool.remark)).or_default();
            *sum = sum.saturating_add(site.unfreed_bytes());
        }
        for (pool, bytes) in here.into_iter().filter(|(_, bytes)| *bytes > 0) {
            most.insert(pool, bytes.max(most.get(&pool).copied().unwrap_or(0)));
        }
    }
    let sentence = |((title, remark), bytes)| {
        format!("Left at exit, and not counted as a leak: {} in {title}, {remark}.", Size(bytes))
    };
    most.into_iter().map(sentence).collect()
}

/// The libraries beneath a framework keep small handles until the end, about which its user can do nothing.
fn negligible_bytes(process: &Process) -> u64 {
    let with_framework = process.devices.iter().filter(|usage| usage.layers.keys().any(Layer::is_pool));
    with_framework.map(|usage| usage.peak_bytes(&Layer::DRIVER) / 100).max().unwrap_or(0)
}

/// Not called a leak: a Python program need not drop its model before it ends.
pub fn tensors_held_at_exit(report: &Report) -> Option<String> {
    /// More than the workspaces that a framework keeps as tensors of its own.
    const NOTABLE_BYTES: u64 = 128 << 20;
    let usages = report.usages().into_iter().filter(|joined| !joined.process.running && report.succeeded());
    let held = usages.filter(|joined| !joined.usage.is_server()).filter_map(|joined| {
        let (layer, _) = joined.usage.main_layer().filter(|(layer, _)| layer.is_pool())?;
        Some((joined, layer, joined.usage.unfreed_bytes(layer)))
    });
    let (joined, layer, bytes) = held.max_by_key(|(.., bytes)| *bytes).filter(|(.., bytes)| *bytes >= NOTABLE_BYTES)?;
    let largest = Holding::of_sites(joined.usage.sites_of(layer), |site| site.live_bytes).into_iter().next();
    let origin = largest.filter(|holding| holding.label.line.is_some());
    Some(format!(
        "Still referenced at exit, which need not be a leak: {} of {} tensors ({}){}.",
        Size(bytes),
        layer.owner(),
        Names::of(report).usage(joined),
        origin.map_or_else(String::new, |holding| format!(", most from {}", holding.label))
    ))
}
