//! `--max-growth` on one run.

use super::{obstacle, obstacles};
use crate::findings::{describe_growth, describe_possible_growth};
use crate::format::{Growth, Report, total};
use crate::text::Size;
use crate::wording::Names;

/// A message if the gate is broken or cannot be checked.
pub fn check_growth(report: &Report, limit: Size) -> Option<String> {
    let names = Names::of(report);
    let on_devices =
        report.usages().into_iter().map(|at| (&at.usage.growth, &at.usage.possible_growth, names.usage(at)));
    let on_hosts = report.processes.iter().map(|one| (&one.growth, &one.possible_growth, names.process(one)));
    let all: Vec<_> = on_devices.chain(on_hosts).collect();
    let bytes = |lines: &[Growth]| total(lines.iter().map(|line| line.grown_bytes));
    let most = all.iter().max_by_key(|(growth, ..)| bytes(growth));
    if let Some((growth, _, place)) = most.filter(|(growth, ..)| bytes(growth) > limit.0) {
        let (grown, over, line) = (Size(bytes(growth)), Size(bytes(growth) - limit.0), describe_growth(&growth[0]));
        return Some(format!("--max-growth {limit} is broken: memory grew by {grown} ({place}), {over} over; {line}"));
    }
    let undecided = || {
        let (_, possible, place) =
            all.iter().find(|(growth, possible, _)| total([bytes(growth), bytes(possible)]) > limit.0)?;
        Some(format!("it is unsure whether memory grew ({place}): {}", describe_possible_growth(&possible[0])))
    };
    let is_old = report.usages().iter().flat_map(|joined| &joined.usage.sites).any(|site| site.live_blocks.is_none());
    let unrecorded = || is_old.then(|| "the report is of a gpualloc that did not look for growth".to_owned());
    let hidden = || Some(format!("the run {}", obstacles::hidden_pool(report)?));
    Some(format!(
        "--max-growth {limit} cannot be checked: {}",
        obstacle(report).or_else(hidden).or_else(unrecorded).or_else(undecided)?
    ))
}
