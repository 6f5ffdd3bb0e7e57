//! One tracked process in full: its layers, categories, threads and its largest sites.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gpualloc_report::findings::describe_growth;
use gpualloc_report::sites::{Label, Namesakes};
use gpualloc_report::text::layout::{Cell, Layout};
use gpualloc_report::text::{Style, printable};
use gpualloc_report::wording::{in_layer_order, short_command};
use gpualloc_report::{Layer, Usage};
use ratatui::text::Line;

use super::rows::Inside;
use super::state::Opened;
use super::styles::STRONG;
use crate::machine::survey::{Survey, tracked_on};

const MOST_GROWING: usize = 3;
const MOST_SITES: usize = 30;

pub fn lines(survey: &Survey, opened: &Opened, width: usize) -> Vec<Line<'static>> {
    let found = survey.devices.get(opened.device).and_then(|device| {
        Some((device, tracked_on(&survey.jobs, &device.uuid).find(|at| at.process.id == opened.process)?))
    });
    let Some((device, tracked)) = found else { return vec!["The process has ended.".into()] };
    let (process, usage) = (tracked.process, tracked.usage);
    let rank = process.rank.map(|rank| format!(", rank {rank}")).unwrap_or_default();
    let step = process.steps.map(|steps| format!("; step {}", steps.saturating_add(1))).unwrap_or_default();
    let last_alloc = Inside::of(tracked).last_alloc();
    let mut lines = vec![
        Line::styled(printable(&short_command(&process.command)).into_owned(), STRONG),
        format!(
            "pid {}{rank}, on GPU {} (cuda:{}); last alloc: {last_alloc}{step}",
            process.pid, device.label, usage.ordinal
        )
        .into(),
    ];
    let growing = usage.growth.iter().take(MOST_GROWING).map(|line| format!("Growing: {}", describe_growth(line)));
    lines.extend(growing.map(|line| Line::styled(printable(&line).into_owned(), STRONG)));
    let layer = usage.main_layer().map_or(&Layer::DRIVER, |(layer, _)| layer);
    for rows in [layers(usage), categories(usage, layer), threads(usage, layer), sites(usage, layer)]
        .iter()
        .filter(|rows| rows.len() > 1)
    {
        let mut layout = Layout::new(Style { colour: false, width: Some(width) });
        layout.table(0, rows);
        lines.push(Line::default());
        let heading = lines.len();
        lines.extend(layout.finish().lines().map(|line| Line::from(line.to_owned())));
        lines[heading].style = STRONG;
    }
    lines
}

fn heading(second: &str, subject: &str) -> Vec<Vec<Cell>> {
    vec![vec![Cell::figure("      Now"), Cell::figure(format!("{second:>9}")), Cell::text(subject)]]
}

fn layers(usage: &Usage) -> Vec<Vec<Cell>> {
    let layers = in_layer_order(&usage.layers);
    let mut rows = heading("Peak", "Layer");
    rows.extend(layers.into_iter().map(|(layer, counter)| {
        vec![Cell::size(counter.live_bytes), Cell::size(counter.peak_bytes), Cell::text(layer.title())]
    }));
    rows
}

fn categories(usage: &Usage, layer: &Layer) -> Vec<Vec<Cell>> {
    let mut categories: Vec<_> =
        usage.categories_of(layer).filter(|one| one.live_bytes.max(one.at_peak_bytes) > 0).collect();
    // By the peak, which seldom changes, so that the rows keep their places during a step.
    categories.sort_by_key(|one| Reverse(one.at_peak_bytes));
    let note = if categories.iter().all(|one| one.exact) { "" } else { ", not exact" };
    let mut rows = heading("At peak", &format!("Category ({layer}{note})"));
    rows.extend(
        categories
            .iter()
            .map(|one| vec![Cell::size(one.live_bytes), Cell::size(one.at_peak_bytes), Cell::text(&one.name)]),
    );
    rows
}

fn threads(usage: &Usage, layer: &Layer) -> Vec<Vec<Cell>> {
    let layer = if usage.threads.iter().any(|t| t.layers.contains_key(layer)) { layer } else { &Layer::DRIVER };
    let mut threads = usage.threads_by_peak(layer);
    threads.sort_by_key(|(_, counter)| Reverse(counter.live_bytes));
    let mut rows = heading("Peak", &format!("Thread ({layer})"));
    rows.extend(threads.into_iter().map(|(thread, counter)| {
        let name = thread.tid.map_or(thread.name.clone(), |tid| format!("{tid} {}", thread.name));
        vec![Cell::size(counter.live_bytes), Cell::size(counter.peak_bytes), Cell::text(name)]
    }));
    rows
}

/// Stacks that end in the same line of the user's code are one row.
fn sites(usage: &Usage, layer: &Layer) -> Vec<Vec<Cell>> {
    let layer = if usage.sites.iter().any(|site| site.layer == *layer) { layer } else { &Layer::DRIVER };
    let mut sums: BTreeMap<Label, (u64, u64)> = BTreeMap::new();
    for site in usage.sites_of(layer) {
        let (live, at_peak) = sums.entry(Label::of(&site.stack, site.library.as_deref())).or_default();
        (*live, *at_peak) = (live.saturating_add(site.live_bytes), at_peak.saturating_add(site.at_peak_bytes));
    }
    let namesakes = Namesakes::among(sums.keys());
    let mut sums: Vec<_> = sums.into_iter().filter(|(_, bytes)| *bytes != (0, 0)).collect();
    sums.sort_by_key(|&(_, bytes)| Reverse(bytes));
    let mut rows = heading("At peak", &format!("Site ({layer})"));
    let row = |(mut label, (live, at_peak)): (Label, _)| {
        namesakes.rename(&mut label);
        vec![Cell::size(live), Cell::size(at_peak), Cell::text(format_args!("{} {}", label.place(), label.detail()))]
    };
    rows.extend(sums.into_iter().take(MOST_SITES).map(row));
    rows
}
