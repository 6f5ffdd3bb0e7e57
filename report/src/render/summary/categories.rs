//! What the peak was made of.

use std::cmp::Reverse;

use crate::format::{CACHED, CategoryUsage, JoinedUsage, Layer, Usage, total};
use crate::text::Size;
use crate::text::layout::{Cell, Layout, Tone};
use crate::{contents, findings, wording};

/// Categories that each hold less than one part in this many share a row.
const SMALL_PART: u64 = 100;

pub fn write(layout: &mut Layout, joined: JoinedUsage, layer: &Layer) {
    let JoinedUsage { process, usage, .. } = joined;
    let is_small = |one: &&CategoryUsage| {
        let is_small_now =
            !process.running || one.live_bytes < usage.layers[layer].live_bytes.div_ceil(SMALL_PART).max(1);
        is_small_now && one.at_peak_bytes < usage.peak_bytes(layer).div_ceil(SMALL_PART)
    };
    // The last row has what is cached.
    let in_use = largest_first(joined, layer).into_iter().filter(|one| one.name.name() != CACHED);
    let (small, large): (Vec<_>, Vec<_>) = in_use.partition(is_small);
    let now =
        |bytes: u64| if process.running { Cell::figure(format_args!("{} now", Size(bytes))) } else { Cell::default() };
    let mut rows: Vec<_> = large.iter().map(|one| row(usage, one, now(one.live_bytes))).collect();
    if !small.is_empty() {
        let names: Vec<&str> = small.iter().map(|one| one.name.name()).collect();
        let (name, remark) =
            if let [name] = names[..] { (name, String::new()) } else { ("the rest", names.join(", ")) };
        let sum = |figure: fn(&CategoryUsage) -> u64| total(small.iter().copied().map(figure));
        let (at_peak, live) = (Cell::size(sum(|one| one.at_peak_bytes)), now(sum(|one| one.live_bytes)));
        rows.push(vec![at_peak, Cell::text(name), live, Cell::text(remark).toned(Tone::Faint)]);
    }
    rows.extend(beyond_the_layer(usage, layer));
    layout.gap();
    layout.say(2, Tone::Strong, title(joined, layer));
    layout.table(4, &rows);
    if let Some(bytes) = usage.pool_use.as_ref().map(|pool| pool.graph_pool_bytes).filter(|bytes| *bytes > 0) {
        layout.say(4, Tone::Faint, format_args!("CUDA graphs took {} of PyTorch's pool for their own.", Size(bytes)));
    }
}

/// Those that hold anything.
pub fn largest_first<'a>(joined: JoinedUsage<'a>, layer: &'a Layer) -> Vec<&'a CategoryUsage> {
    let holds = |one: &&CategoryUsage| one.at_peak_bytes > 0 || (joined.process.running && one.live_bytes > 0);
    let mut categories: Vec<_> = joined.usage.categories_of(layer).filter(holds).collect();
    categories.sort_by_key(|one| Reverse((one.at_peak_bytes, one.live_bytes)));
    categories
}

fn title(joined: JoinedUsage, layer: &Layer) -> String {
    let moment = wording::peak_moment_clause(joined, layer);
    let is_exact = joined.usage.categories_of(layer).all(|one| one.exact);
    format!("At the peak{moment}{}", if is_exact { "" } else { " (the total is exact, its categories are not)" })
}

fn row(usage: &Usage, category: &CategoryUsage, now: Cell) -> Vec<Cell> {
    let size = Cell::figure(format_args!("{}{}", if category.exact { "" } else { "~" }, Size(category.at_peak_bytes)));
    let remark = Cell::text(contents::remark(usage, category).unwrap_or_default()).toned(Tone::Faint);
    vec![size, Cell::text(&category.name), now, remark]
}

/// What else the process held then, so that the rows add up to what nvidia-smi shows.
fn beyond_the_layer(usage: &Usage, layer: &Layer) -> Option<Vec<Cell>> {
    let breakdown = usage.breakdowns.iter().find(|breakdown| breakdown.layer == *layer)?;
    let [_, cached, libraries, context] = findings::breakdown_terms(breakdown);
    let (name, bytes) = cached.unwrap_or(("cached".to_owned(), 0));
    let others = [libraries, context].into_iter().flatten().map(|(words, bytes)| format!("+ {} {words}", Size(bytes)));
    let cells =
        [Cell::size(bytes), Cell::text(name), Cell::default(), Cell::text(others.collect::<Vec<_>>().join(" "))];
    Some(cells.map(|cell| cell.toned(Tone::Faint)).into())
}
