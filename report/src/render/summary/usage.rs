//! One process on one device: its layers, how they add up, and who held the memory.

use std::cmp::Reverse;

use super::{categories, holdings};
use crate::format::{Counter, JoinedUsage, Layer, Process, Site, Usage};
use crate::sites::{Holding, is_on_programs_thread};
use crate::text::Size;
use crate::text::layout::{Cell, Layout, Tone};
use crate::wording::Names;
use crate::{contents, findings, wording};

const MOST_ROWS: usize = 8;
/// How the names start of the threads on which PyTorch runs the backward pass.
const AUTOGRAD_THREAD: &str = "pt_autograd";

pub fn layers(layout: &mut Layout, joined: JoinedUsage, names: Names) {
    let layers = wording::in_layer_order(&joined.usage.layers);
    let largest_bytes = layers.iter().map(|(_, counter)| counter.peak_bytes).max().unwrap_or(0);
    let card = joined.device.filter(|_| !names.several_hosts).map_or("", |device| &device.name);
    let running = joined.process.running;
    let faint = |text: String| Cell::figure(text).toned(Tone::Faint);

    let mut rows = vec![vec![
        Cell::text(format!("{}  {card}", wording::capitalized(&names.usage(joined))).trim_end()),
        faint(if running { "now" } else { "" }.to_owned()),
        faint("peak".to_owned()),
        faint(joined.capacity_bytes().map_or_else(String::new, |bytes| format!("of {}", Size(bytes)))),
    ]];
    for (layer, counter) in layers {
        rows.push(vec![
            Cell::text(layer.title()),
            if running { Cell::size(counter.live_bytes) } else { Cell::default() },
            Cell::figure(wording::peak(joined.usage, layer, counter)).toned(Tone::Strong),
            Cell::bar(counter.peak_bytes, joined.capacity_bytes().unwrap_or(largest_bytes)),
        ]);
    }
    layout.gap();
    layout.titled_table(rows);
}

pub fn details(layout: &mut Layout, joined: JoinedUsage) {
    let usage = joined.usage;
    let Some(((pool, _), main)) = usage.main_layer().zip(usage.explained_layer()) else { return };
    if contents::are_telling(usage, main) {
        categories::write(layout, joined, main);
        breakdowns(layout, usage, Some(main));
    } else {
        if let Some(moment) = wording::peak_moment(joined, main) {
            layout.gap();
            layout.say(2, Tone::Plain, format_args!("The peak came {moment}."));
        }
        breakdowns(layout, usage, None);
    }
    sites(layout, "Held at the peak", usage, main, |site| site.at_peak_bytes);
    if main == pool && usage.outside_pools_bytes().is_some() {
        let title = format!("Held outside {}, at the driver's peak", pool.owner());
        sites(
            layout,
            &title,
            usage,
            &Layer::DRIVER,
            |site| if site.category.is_some() { site.at_peak_bytes } else { 0 },
        );
    }
    if joined.process.running && usage.sites_of(main).any(|site| site.live_bytes != site.at_peak_bytes) {
        sites(layout, "Held now", usage, main, |site| site.live_bytes);
    }
    threads(layout, joined, pool);
    regions(layout, usage, pool);
}

/// `shown` is the layer whose breakdown has been given with its categories.
fn breakdowns(layout: &mut Layout, usage: &Usage, shown: Option<&Layer>) {
    for breakdown in usage.breakdowns.iter().filter(|breakdown| Some(&breakdown.layer) != shown) {
        let terms = findings::breakdown_terms(breakdown).into_iter().flatten();
        let terms: Vec<String> = terms.map(|(words, bytes)| format!("{} {words}", Size(bytes))).collect();
        if terms.len() > 1 {
            layout.gap();
            layout.say(2, Tone::Plain, format_args!("At the {} peak: {}", breakdown.layer, terms.join(" + ")));
        }
    }
}

pub fn sites(layout: &mut Layout, title: &str, usage: &Usage, layer: &Layer, bytes: fn(&Site) -> u64) {
    if usage.sites_of(layer).any(|site| bytes(site) > 0 && (site.library.is_some() || !site.stack.is_empty())) {
        layout.gap();
        layout.say(2, Tone::Strong, title);
        holdings::write(layout, 4, &Holding::of_sites(usage.sites_of(layer), bytes));
    }
}

/// Whether several threads allocate that the program itself started, unlike those of a framework or a package.
fn has_own_threads(process: &Process, layer: &Layer) -> bool {
    let threads = process.devices.iter().flat_map(|usage| &usage.threads);
    let threads =
        threads.filter(|thread| thread.layers.contains_key(layer) && !thread.name.starts_with(AUTOGRAD_THREAD));
    let mut tids = threads.map(|thread| thread.tid);
    let are_several = tids.next().is_some_and(|first| tids.any(|tid| tid != first));

    let stacks = || process.devices.iter().flat_map(|usage| usage.sites_of(layer)).map(|site| &site.stack);
    let is_python = layer.is_pool() && stacks().flatten().any(|frame| frame.library.is_none());
    are_several && (!is_python || stacks().any(|stack| is_on_programs_thread(stack)))
}

fn threads(layout: &mut Layout, joined: JoinedUsage, layer: &Layer) {
    if !has_own_threads(joined.process, layer) {
        return;
    }
    let rows = joined.usage.threads.iter().filter_map(|thread| {
        let Counter { peak_bytes, .. } = thread.layers.get(layer)?;
        Some((*peak_bytes, thread.name.as_str(), thread.tid.map_or_else(String::new, |tid| format!("tid {tid}"))))
    });
    peaks(layout, "Peak by thread", rows.collect());
}

fn regions(layout: &mut Layout, usage: &Usage, layer: &Layer) {
    let rows = usage.regions.iter().filter_map(|region| {
        let peak = region.layers.get(layer)?;
        Some((peak.peak_bytes, region.name.as_str(), format!("entered {}", wording::times(region.count))))
    });
    peaks(layout, "Peak by region", rows.collect());
}

/// Rows of a peak, a name and a remark.
fn peaks(layout: &mut Layout, title: &str, mut peaks: Vec<(u64, &str, String)>) {
    if peaks.is_empty() {
        return;
    }
    peaks.sort_by_key(|(bytes, ..)| Reverse(*bytes));
    let shown = peaks.iter().take(MOST_ROWS);
    let rows = shown
        .map(|(bytes, name, remark)| vec![Cell::size(*bytes), Cell::text(name), Cell::text(remark).toned(Tone::Faint)]);
    layout.gap();
    layout.say(2, Tone::Strong, title);
    layout.table(4, &rows.collect::<Vec<_>>());
    if peaks.len() > MOST_ROWS {
        layout.say(4, Tone::Faint, format_args!("… and {} more", peaks.len() - MOST_ROWS));
    }
}
