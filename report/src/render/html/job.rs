//! What the page says about the job as a whole.

use std::ptr;

use serde_json::{Value, json};

use super::view::holdings;
use crate::findings::OutOfMemory;
use crate::format::{Placed, Report};
use crate::sites::{Holding, Label};
use crate::wording::Names;
use crate::{findings, wording};

const MOST_LEAKS: usize = 8;
const MOST_SITES: usize = 10;
const MOST_SHARED_DEVICES: usize = 8;

pub fn describe(report: &Report, usages: &[Placed]) -> Value {
    let names = Names::of(report);
    let leaks = findings::leaks(report);
    let leaks = leaks.iter().take(MOST_LEAKS);
    let leaks = leaks.map(|leak| json!({ "title": leak.title, "sites": holdings(&leak.holdings(), MOST_SITES) }));
    let mut warnings = findings::warnings(report);
    warnings.splice(0..0, (!report.complete).then(|| wording::INCOMPLETE.to_owned()));
    json!({
        "command": wording::short_command(&report.command),
        "fullCommand": wording::command_line(&report.command),
        "outcome": wording::outcome(report),
        "host": if names.several_hosts { "several hosts" } else { &report.host },
        "started": report.started_at.strftime("%Y-%m-%d %H:%M UTC").to_string(),
        "simulated": report.simulated,
        "complete": report.complete,
        "usedCuda": !report.processes.is_empty(),
        "failure": OutOfMemory::of(report).map(|failure| out_of_memory(&failure, usages)),
        "warnings": warnings,
        "findings": findings::findings(report).iter().map(|one| json!([one.is_fault, one.text()])).collect::<Vec<_>>(),
        "advice": findings::advice(report),
        "balance": findings::balance(usages, names),
        "shared": findings::shared_devices(report, names).iter().take(MOST_SHARED_DEVICES).collect::<Vec<_>>(),
        "leaks": leaks.collect::<Vec<_>>(),
        "heldAtExit": findings::tensors_held_at_exit(report),
        "rows": usages.iter().map(|placed| row(*placed, names)).collect::<Vec<_>>(),
    })
}

fn out_of_memory(out_of_memory: &OutOfMemory, usages: &[Placed]) -> Value {
    let failure = out_of_memory.failure;
    let trail =
        Label::trail(&failure.stack).into_iter().take(MOST_SITES).map(|label| json!([label.place(), label.function]));
    json!({
        "headline": out_of_memory.headline(),
        "survived": out_of_memory.survived,
        "state": out_of_memory.state(),
        "cause": out_of_memory.explanation().map(|explanation| explanation.text()),
        "trail": trail.collect::<Vec<_>>(),
        "holders": holdings(&Holding::of_holders(&failure.holders), MOST_SITES),
        "view": usages.iter().position(|placed| ptr::eq(placed.usage, out_of_memory.placed.usage)),
    })
}

fn row(placed: Placed, names: Names) -> Value {
    let Placed { process, usage, device } = placed;
    let layers = wording::in_layer_order(&usage.layers);
    json!({
        "name": wording::capitalized(&names.usage(placed)),
        "process": names.process(process),
        "host": process.host,
        "device": Names { several_hosts: false, ..names }.device_of(placed),
        "card": device.map(|device| &device.name),
        "command": wording::short_command(&process.command),
        "peaks": layers.iter().map(|(layer, counter)| (layer, counter.peak_bytes)).collect::<Vec<_>>(),
        "capacity": placed.capacity_bytes(),
        "peakRss": process.peak_rss_bytes,
    })
}
