//! What the page says about the job as a whole.

use serde_json::{Value, json};

use super::{failure, holdings};
use crate::findings::OutOfMemory;
use crate::format::{JoinedUsage, Report};
use crate::wording::Names;
use crate::{findings, wording};

const MOST_LEAKS: usize = 8;
const MOST_SITES: usize = 10;
const MOST_SHARED_DEVICES: usize = 8;

pub fn describe(report: &Report, usages: &[JoinedUsage]) -> Value {
    let names = Names::of(report);
    let leaks = findings::leaks(report);
    let leaks = leaks.iter().take(MOST_LEAKS);
    let leaks = leaks.map(|leak| json!({ "title": leak.title, "sites": holdings::rows(&leak.holdings(), MOST_SITES) }));
    let host_memory = findings::host_memory(report)
        .map(|(title, sites)| json!({ "title": title, "sites": holdings::rows(&sites, MOST_SITES) }));
    let remarks = findings::tensors_held_at_exit(report).into_iter().chain(findings::left_in_opaque_pools(report));
    json!({
        "command": wording::short_command(&report.command),
        "fullCommand": wording::command_line(&report.command),
        "outcome": wording::outcome(report),
        "steps": report.steps().map(|steps| wording::count(steps as usize, "step")),
        "host": if names.several_hosts { "several hosts" } else { &report.host },
        "started": report.started_at.strftime("%Y-%m-%d %H:%M UTC").to_string(),
        "simulated": report.simulated,
        "incomplete": (!report.complete).then_some(wording::INCOMPLETE),
        "usedCuda": !report.processes.is_empty(),
        "failure": OutOfMemory::of(report).map(|failure| failure::describe(&failure, usages)),
        "warnings": findings::warnings(report),
        "doubts": report.doubts().iter().map(|doubt| &doubt.message).collect::<Vec<_>>(),
        "findings": findings::findings(report),
        "advice": findings::advice(report),
        "balance": findings::balance(usages, names),
        "shared": findings::shared_devices(report, names).iter().take(MOST_SHARED_DEVICES).collect::<Vec<_>>(),
        "leaks": leaks.collect::<Vec<_>>(),
        "hostMemory": host_memory,
        "remarks": remarks.collect::<Vec<_>>(),
        "rows": usages.iter().map(|joined| row(*joined, names)).collect::<Vec<_>>(),
    })
}

fn row(joined: JoinedUsage, names: Names) -> Value {
    let JoinedUsage { process, usage, device } = joined;
    let layers = wording::in_layer_order(&usage.layers);
    json!({
        "name": wording::capitalized(&names.usage(joined)),
        "process": names.process(process),
        "host": process.host,
        "device": Names { several_hosts: false, ..names }.device_of(joined),
        "card": device.map(|device| &device.name),
        "command": wording::short_command(&process.command),
        "peaks": layers.iter().map(|(layer, counter)| (layer, counter.peak_bytes, wording::peak(usage, layer, counter))).collect::<Vec<_>>(),
        "capacity": joined.capacity_bytes(),
        "peakRss": process.peak_rss_bytes,
    })
}
