//! What the page shows of one process on one device.

use std::cmp::Reverse;

use serde_json::{Value, json};

use super::flame::{self, Frames};
use crate::format::{Counter, Layer, Placed, Site, Timeline, Usage, total};
use crate::sites::{Holding, Label};
use crate::{findings, wording};

/// How much of a view is kept, so that a page of a thousand ranks opens as fast as a page of one.
#[derive(Clone, Copy)]
pub struct Detail {
    flame_nodes: usize,
    timeline_points: usize,
    table_rows: usize,
}

impl Detail {
    /// By place in order of need.
    pub fn at(place: usize) -> Self {
        match place {
            0..2 => Self { flame_nodes: 30_000, timeline_points: 8192, table_rows: 100 },
            2..32 => Self { flame_nodes: 3000, timeline_points: 2048, table_rows: 50 },
            _ => Self { flame_nodes: 200, timeline_points: 128, table_rows: 12 },
        }
    }
}

pub fn describe<'a>(placed: Placed<'a>, detail: Detail, frames: &mut Frames<'a>) -> Value {
    let Placed { process, usage, .. } = placed;
    let layers = wording::in_layer_order(usage.layers.iter().chain(&process.layers));
    let layers = layers.into_iter().map(|(name, counter)| layer(placed, name, counter, detail, frames));
    let breakdowns = usage.breakdowns.iter();
    let breakdowns = breakdowns.map(
        |one| json!({ "layer": one.layer, "colour": colour(&one.layer), "terms": findings::breakdown_terms(one) }),
    );
    let failures = usage.failures.iter().rev().take(detail.table_rows).rev().map(|failure| {
        json!({
            "at": failure.at_s,
            "layer": failure.layer,
            "requested": failure.requested_bytes,
            "recovered": failure.recovered,
            "site": Label::of(&failure.stack, None).to_string(),
        })
    });
    let mut libraries: Vec<_> = usage.libraries.iter().collect();
    libraries.sort_by_key(|library| Reverse(library.at_peak_bytes));
    let libraries = libraries.iter().take(detail.table_rows);
    json!({
        "running": process.running,
        "main": usage.main_layer().map(|(layer, _)| layer),
        "layers": layers.collect::<Vec<_>>(),
        "timeline": timeline(&usage.timeline, detail.timeline_points),
        "breakdowns": breakdowns.collect::<Vec<_>>(),
        "failures": failures.collect::<Vec<_>>(),
        "failuresDropped": usage.failures_dropped,
        "libraries": libraries.map(|one| (&one.name, one.at_peak_bytes, one.live_bytes)).collect::<Vec<_>>(),
    })
}

fn layer<'a>(placed: Placed<'a>, name: &Layer, counter: &Counter, detail: Detail, frames: &mut Frames<'a>) -> Value {
    let sites: Vec<&Site> =
        placed.usage.sites.iter().chain(&placed.process.sites).filter(|site| site.layer == *name).collect();
    let held = |bytes: fn(&Site) -> u64| holdings(&Holding::of_sites(sites.iter().copied(), bytes), detail.table_rows);
    json!({
        "name": name,
        "title": name.title(),
        "colour": colour(name),
        "onDevice": placed.usage.layers.contains_key(name),
        "peak": counter.peak_bytes,
        "peakText": wording::peak(placed.usage, name, counter),
        "peakAt": counter.peak_at_s,
        "live": counter.live_bytes,
        "allocs": counter.allocs,
        "flame": flame::tree(&sites, detail.flame_nodes, frames),
        "sites": { "peak": held(|site| site.at_peak_bytes), "live": held(|site| site.live_bytes) },
        "threads": threads(placed.usage, name, detail.table_rows),
        "regions": regions(placed.usage, name, detail.table_rows),
    })
}

/// The name of a colour in `page.css`. Pools take theirs in the order in which they are declared.
fn colour(layer: &Layer) -> String {
    const POOL_COLOURS: usize = 6;
    match Layer::frameworks().position(|pool| pool == *layer) {
        Some(place) => format!("pool-{}", place % POOL_COLOURS),
        None if *layer == Layer::DRIVER => "taken".into(),
        None if *layer == Layer::NVML => "whole".into(),
        None if *layer == Layer::MANAGED => "foreign".into(),
        None => "other".into(),
    }
}

/// Rows of a place, a function, bytes and a count of allocations. Those past `most` become one.
pub fn holdings(holdings: &[Holding], most: usize) -> Value {
    let (shown, rest) = holdings.split_at(most.min(holdings.len()));
    let rows = shown.iter().map(|one| json!([one.label.place(), one.label.detail(), one.bytes, one.allocs]));
    let rest_bytes = total(rest.iter().map(|one| one.bytes));
    rows.chain((!rest.is_empty()).then(|| json!([wording::count(rest.len(), "more site"), "", rest_bytes, null])))
        .collect()
}

fn threads(usage: &Usage, layer: &Layer, most: usize) -> Value {
    let mut threads: Vec<_> =
        usage.threads.iter().filter_map(|thread| Some((thread, thread.layers.get(layer)?))).collect();
    threads.sort_by_key(|(_, counter)| Reverse(counter.peak_bytes));
    let rows = threads.iter().take(most);
    rows.map(|(thread, counter)| {
        json!([thread.name, thread.tid, counter.peak_bytes, counter.live_bytes, counter.allocs])
    })
    .collect()
}

fn regions(usage: &Usage, layer: &Layer, most: usize) -> Value {
    let mut regions: Vec<_> =
        usage.regions.iter().filter_map(|region| Some((region, region.layers.get(layer)?))).collect();
    regions.sort_by_key(|(_, peak)| Reverse(peak.peak_bytes));
    regions.iter().take(most).map(|(region, peak)| json!([region.name, region.count, peak.peak_bytes])).collect()
}

/// Neighbouring intervals merge into their highest value, so a spike keeps its height.
fn timeline(timeline: &Timeline, most_points: usize) -> Value {
    let merged = timeline.layers.values().map(Vec::len).max().unwrap_or(0).div_ceil(most_points).max(1);
    let highest =
        |values: &[Option<u64>]| values.chunks(merged).map(|run| run.iter().flatten().max().copied()).collect();
    let series: Vec<(&Layer, Vec<Option<u64>>)> =
        timeline.layers.iter().map(|(layer, values)| (layer, highest(values))).collect();
    json!({ "start": timeline.start_s, "interval": timeline.interval_s * merged as f64, "series": series })
}
