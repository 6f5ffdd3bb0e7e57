//! What the page says about an out-of-memory failure.

use std::cmp::Reverse;
use std::ptr;

use serde_json::{Value, json};

use super::{colours, holdings, keepers};
use crate::findings::{Evidence, OutOfMemory, lines_that_pin};
use crate::format::{Failure, JoinedUsage, PoolMap, total};
use crate::sites::{Holding, Label};
use crate::wording;

const MOST_ROWS: usize = 10;
/// For the terms of [`OutOfMemory::state`], by how their words start.
const STATE_COLOURS: [(&str, &str); 5] = [
    ("in use", "accent"),
    ("cached", "taken"),
    ("other libraries", "other"),
    ("other processes", "foreign"),
    ("context", "whole"),
];

pub fn describe(out_of_memory: &OutOfMemory, usages: &[JoinedUsage]) -> Value {
    let failure = out_of_memory.failure;
    let trail = Label::trail(&failure.stack);
    let mut headline = out_of_memory.headline();
    if out_of_memory.survived && !trail.is_empty() {
        headline += &format!(" at {}", Label::of(&failure.stack, None));
    }
    let state = out_of_memory.state().into_iter().map(|(words, bytes)| {
        let colour = STATE_COLOURS.iter().find(|(start, _)| words.starts_with(start)).map_or("line", |(_, name)| name);
        json!([words, bytes, colour])
    });
    json!({
        "headline": headline,
        "survived": out_of_memory.survived,
        "explanation": out_of_memory.explanation(),
        "keepers": failure.search.as_ref().map(|search| keepers::describe(search, &out_of_memory.joined.usage.sites, MOST_ROWS)),
        "state": state.collect::<Vec<_>>(),
        "categories": if out_of_memory.categories().is_empty() { Vec::new() } else { categories(failure) },
        "pool": failure.pool.as_ref().map(|map| pool(failure, map)),
        "trail": trail.iter().take(MOST_ROWS).map(holdings::label).collect::<Vec<_>>(),
        "holders": holdings::rows(&Holding::of_holders(&failure.holders), MOST_ROWS),
        "view": usages.iter().position(|joined| ptr::eq(joined.usage, out_of_memory.joined.usage)),
    })
}

fn categories(failure: &Failure) -> Vec<Value> {
    let mut all: Vec<_> = failure.categories.iter().collect();
    all.sort_by_key(|(_, bytes)| Reverse(**bytes));
    all.into_iter().map(|(category, bytes)| json!([category, bytes, colours::of_category(category)])).collect()
}

/// Where the pool's free bytes lay, and whose blocks kept them from being given back.
fn pool(failure: &Failure, map: &PoolMap) -> Value {
    let placed_bytes = total([map.largest_gap_bytes, map.other_streams_bytes, map.private_pools_bytes]);
    let free = [
        ("in the largest piece that it could use", map.largest_gap_bytes, "good"),
        ("in other pieces", failure.cached_bytes.unwrap_or(0).saturating_sub(placed_bytes), "whole"),
        ("on other streams", map.other_streams_bytes, "other"),
        ("in private pools", map.private_pools_bytes, "foreign"),
    ];
    let pin = |row: Evidence| json!({ "place": row.subject, "detail": row.detail, "bytes": row.bytes });
    let lists = [
        (
            "Lines that keep half-empty segments from being released",
            lines_that_pin(map).into_iter().take(MOST_ROWS).map(pin).collect(),
        ),
        (
            "Free in private pools, by the line that made them",
            holdings::rows(&Holding::of_holders(&map.private_pools), MOST_ROWS),
        ),
    ];
    let lists = lists.into_iter().filter(|(_, sites)| *sites != json!([]));
    let segments = wording::count(map.segments as usize, "segment");
    json!({
        "title": format!("{}'s pool at that moment: {segments}", failure.layer.owner()),
        "requested": failure.requested_bytes,
        "free": free.iter().filter(|(_, bytes, _)| *bytes > 0).collect::<Vec<_>>(),
        "lists": lists.map(|(title, sites)| json!({ "title": title, "sites": sites })).collect::<Vec<_>>(),
    })
}
