//! What the page shows of one process on one device.

use std::cmp::Reverse;

use serde_json::{Value, json};

use super::frames::Frames;
use super::{colours, flame, holdings, keepers, timeline};
use crate::format::{Counter, JoinedUsage, Layer, Site, Usage};
use crate::sites::{Holding, Label};
use crate::verdicts::Growing;
use crate::{contents, findings, wording};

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

pub fn describe<'a>(joined: JoinedUsage<'a>, growing: &[Growing], detail: Detail, frames: &mut Frames<'a>) -> Value {
    let JoinedUsage { process, usage, .. } = joined;
    let layers = wording::in_layer_order(usage.layers.iter().chain(&process.layers));
    let layers = layers.into_iter().map(|(name, counter)| layer(joined, name, counter, detail, frames));
    let breakdowns = usage.breakdowns.iter();
    let breakdowns = breakdowns.map(
        |one| json!({ "layer": one.layer, "colour": colours::of_layer(&one.layer), "terms": findings::breakdown_terms(one) }),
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
    let searches = findings::keepers::latest_searches(usage).into_iter();
    let mut libraries: Vec<_> = usage.libraries.iter().collect();
    libraries.sort_by_key(|library| Reverse(library.at_peak_bytes));
    let libraries = libraries.iter().take(detail.table_rows);
    json!({
        "running": process.running,
        "main": usage.explained_layer(),
        "layers": layers.collect::<Vec<_>>(),
        "timeline": timeline::describe(usage, growing, detail.timeline_points),
        "categories": categories(joined),
        "keepers": searches.map(|search| keepers::describe(search, &usage.sites, detail.table_rows)).collect::<Vec<_>>(),
        "breakdowns": breakdowns.collect::<Vec<_>>(),
        "failures": failures.collect::<Vec<_>>(),
        "failuresDropped": usage.failures_dropped,
        "libraries": libraries.map(|one| (&one.name, one.at_peak_bytes, one.live_bytes)).collect::<Vec<_>>(),
    })
}

fn layer<'a>(
    joined: JoinedUsage<'a>,
    name: &Layer,
    counter: &Counter,
    detail: Detail,
    frames: &mut Frames<'a>,
) -> Value {
    let sites: Vec<&Site> =
        joined.usage.sites.iter().chain(&joined.process.sites).filter(|site| site.layer == *name).collect();
    let held =
        |bytes: fn(&Site) -> u64| holdings::rows(&Holding::of_sites(sites.iter().copied(), bytes), detail.table_rows);
    json!({
        "name": name,
        "title": name.title(),
        "colour": colours::of_layer(name),
        "onDevice": joined.usage.layers.contains_key(name),
        "peak": counter.peak_bytes,
        "peakText": wording::peak(joined.usage, name, counter),
        "peakAt": counter.peak_at_s,
        "peakMoment": wording::peak_moment(joined, name),
        "live": counter.live_bytes,
        "flame": flame::by_line(&sites).describe(detail.flame_nodes, frames),
        "modules": flame::by_module(joined.usage, name).map(|tree| tree.describe(detail.flame_nodes, frames)),
        "sites": { "peak": held(|site| site.at_peak_bytes), "live": held(|site| site.live_bytes) },
        "threads": threads(joined.usage, name, detail.table_rows),
        "regions": regions(joined.usage, name, detail.table_rows),
    })
}

fn categories(joined: JoinedUsage) -> Option<Value> {
    let usage = joined.usage;
    let layer = usage
        .explained_layer()
        .into_iter()
        .chain(usage.layers.keys())
        .find(|layer| contents::are_telling(usage, layer))?;
    let moment = wording::peak_moment_clause(joined, layer);
    let mut all: Vec<_> = usage.categories_of(layer).filter(|one| one.at_peak_bytes.max(one.live_bytes) > 0).collect();
    all.sort_by_key(|one| Reverse((one.at_peak_bytes, one.live_bytes)));
    let rows = all.iter().map(|one| {
        json!({
            "name": one.name,
            "colour": colours::of_category(&one.name),
            "peak": one.at_peak_bytes,
            "live": one.live_bytes,
            "remark": contents::remark(usage, one),
        })
    });
    Some(json!({
        "title": format!("At the {layer} peak{moment}"),
        "exact": all.iter().all(|one| one.exact),
        "rows": rows.collect::<Vec<_>>(),
    }))
}

fn threads(usage: &Usage, layer: &Layer, most: usize) -> Value {
    let rows = usage.threads_by_peak(layer).into_iter().take(most);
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
