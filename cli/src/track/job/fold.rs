//! Takes the detail out of an ended process, so that it needs little room and its rows still add up.
//!
//! A new list in `Process` or `Usage` needs a line in [`process`] or [`usage`].

use std::collections::BTreeMap;

use gpualloc_report::{Growth, Holder, Layer, Process, Site, Thread, Timeline, Usage, total};

pub const OTHER_THREADS: &str = "(other threads)";
const MOST_COMMAND_CHARACTERS: usize = 200;

pub fn process(process: &mut Process) {
    process.folded = true;
    shorten(&mut process.command);
    sites(&mut process.sites);
    growth([&mut process.growth, &mut process.possible_growth]);
    process.histories = Vec::new();
    process.devices.iter_mut().for_each(usage);
}

fn usage(usage: &mut Usage) {
    sites(&mut usage.sites);
    growth([&mut usage.growth, &mut usage.possible_growth]);
    usage.histories = Vec::new();
    (usage.keepers, usage.searches, usage.waste) = Default::default();
    usage.modules.clear();
    usage.regions.clear();
    usage.exported.clear();
    if usage.threads.len() > 1 {
        let mut layers = usage.layers.clone();
        layers.retain(|layer, _| usage.threads.iter().any(|thread| thread.layers.contains_key(layer)));
        usage.threads = vec![Thread { tid: None, name: OTHER_THREADS.into(), layers }];
    }
    usage.failures_dropped += usage.failures.drain(..usage.failures.len().saturating_sub(1)).count() as u64;
    for failure in &mut usage.failures {
        let rest = Holder { live_bytes: failure.live_bytes, stack: Vec::new() };
        (failure.stack, failure.holders) = (Vec::new(), vec![rest]);
        growth([&mut failure.growth, &mut failure.possible_growth]);
        (failure.older_blocks, failure.search) = Default::default();
        failure.waste.iter_mut().for_each(|waste| waste.stack = Vec::new());
        if let Some(pool) = &mut failure.pool {
            (pool.pinned_by, pool.private_pools) = Default::default();
        }
        if let Some(earlier) = &mut failure.earlier_failure {
            (earlier.stack, earlier.holders) = Default::default();
        }
    }
    timeline(&mut usage.timeline);
}

/// Leaves one for each layer and library, since the library tells a framework's cache from a leak.
fn sites(sites: &mut Vec<Site>) {
    let mut sums: BTreeMap<(Layer, Option<String>), Site> = BTreeMap::new();
    for site in sites.drain(..).map(|site| Site { stack: Vec::new(), module: None, largest: None, ..site }) {
        sums.entry((site.layer.clone(), site.library.clone())).and_modify(|sum| sum.add(&site)).or_insert(site);
    }
    *sites = sums.into_values().collect();
}

fn growth(lists: [&mut Vec<Growth>; 2]) {
    lists.into_iter().flatten().for_each(|line| line.stack = Vec::new());
}

fn timeline(timeline: &mut Timeline) {
    timeline.steps = Vec::new();
    timeline.interval_s *= timeline.layers.values().map(Vec::len).max().unwrap_or(1) as f64;
    let intervals = timeline.categories.values().map(Vec::len).min().unwrap_or(0);
    let sum_at = |index: &usize| total(timeline.categories.values().map(|values| values[*index]));
    if let Some(highest) = (0..intervals).max_by_key(sum_at) {
        timeline.categories.values_mut().for_each(|values| *values = vec![values[highest]]);
    }
    for values in timeline.layers.values_mut() {
        *values = vec![values.iter().copied().max().flatten()];
    }
}

fn shorten(command: &mut Vec<String>) {
    let mut room = MOST_COMMAND_CHARACTERS;
    for (index, word) in command.iter_mut().enumerate() {
        if let Some(left) = room.checked_sub(word.chars().count() + 1) {
            room = left;
        } else {
            *word = word.chars().take(room).chain(['…']).collect();
            return command.truncate(index + 1);
        }
    }
}
