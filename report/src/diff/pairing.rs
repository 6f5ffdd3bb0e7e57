//! Finds which process and device of one report stands for which of the other. Between two runs, PIDs, hosts and
//! cards all differ, so only ranks and order are left to go by.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::align;
use crate::format::{JoinedUsage, Layer, Process, Report, total};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Key<'a> {
    Same(&'a str),
    /// A rank, and a place among its processes or devices.
    Alike(u32, usize),
}

pub fn processes<'a>(old: &'a Report, new: &'a Report, same_run: bool) -> Vec<[Option<&'a Process>; 2]> {
    align([old, new].map(|report| keyed_processes(report, same_run))).into_values().collect()
}

pub fn usages<'a>(old: &'a Report, new: &'a Report, same_run: bool) -> Vec<[Option<JoinedUsage<'a>>; 2]> {
    align([old, new].map(|report| keyed_usages(report, same_run))).into_values().collect()
}

/// Workers start in any order, so among those of one rank the largest stands for the largest.
fn keyed_processes(report: &Report, same_run: bool) -> Vec<(Key<'_>, &Process)> {
    let size = |process: &Process| total(process.devices.iter().map(|usage| usage.peak_bytes(&Layer::DRIVER)));
    let mut processes: Vec<&Process> = report.processes.iter().collect();
    processes.sort_by_cached_key(|process| (process.rank.unwrap_or(0), Reverse(size(process))));
    let ranks = processes.chunk_by(|a, b| a.rank.unwrap_or(0) == b.rank.unwrap_or(0));
    let keyed = ranks.flat_map(|rank| rank.iter().enumerate()).map(|(place, &process)| {
        (if same_run { Key::Same(&process.id) } else { Key::Alike(process.rank.unwrap_or(0), place) }, process)
    });
    keyed.collect()
}

fn keyed_usages(report: &Report, same_run: bool) -> Vec<((Key<'_>, Key<'_>), JoinedUsage<'_>)> {
    let owners = keyed_processes(report, same_run).into_iter().map(|(key, process)| (&process.id, key));
    let owners: HashMap<&String, Key> = owners.collect();
    let mut usages = report.usages();
    usages.retain(|joined| joined.need_bytes() > 0);
    usages.sort_by_key(|joined| (&joined.process.id, joined.usage.ordinal));
    let by_process = usages.chunk_by(|a, b| a.process.id == b.process.id);
    let keyed = by_process.flat_map(|own| own.iter().enumerate()).map(|(place, &joined)| {
        let device = if same_run { Key::Same(&joined.usage.uuid.0) } else { Key::Alike(0, place) };
        ((owners[&joined.process.id], device), joined)
    });
    keyed.collect()
}
