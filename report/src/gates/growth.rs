//! `--max-growth` on one run.

use super::obstacle;
use crate::findings::describe_growth;
use crate::format::{Report, total};
use crate::text::Size;
use crate::wording::Names;

/// A message if the gate is broken or cannot be checked.
pub fn check_growth(report: &Report, limit: Size) -> Option<String> {
    let names = Names::of(report);
    let on_devices = report.usages().into_iter().map(|placed| (&placed.usage.growth, names.usage(placed)));
    let on_hosts = report.processes.iter().map(|process| (&process.growth, names.process(process)));
    let sums = on_devices
        .chain(on_hosts)
        .map(|(lines, place)| (total(lines.iter().map(|line| line.grown_bytes)), lines, place));
    if let Some((bytes, lines, place)) = sums.filter(|(bytes, ..)| *bytes > limit.0).max_by_key(|(bytes, ..)| *bytes) {
        let (grown, over, line) = (Size(bytes), Size(bytes - limit.0), describe_growth(&lines[0]));
        return Some(format!("--max-growth {limit} is broken: memory grew by {grown} ({place}), {over} over; {line}"));
    }
    let is_old = report.usages().iter().flat_map(|placed| &placed.usage.sites).any(|site| site.live_blocks.is_none());
    let unrecorded = || is_old.then(|| "the report is of a gpualloc that did not look for growth".to_owned());
    Some(format!("--max-growth {limit} cannot be checked: {}", obstacle(report).or_else(unrecorded)?))
}
