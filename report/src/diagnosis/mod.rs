//! Conclusions that need the whole job, and are saved in its report: each failure's cause, and two warnings.

mod cause;
mod growing;
mod off_device;
mod siblings;

pub use cause::{MOST_UNATTRIBUTED_BYTES, suspects};
pub use growing::{Growing, growing};
pub use off_device::{IDLE_BYTES, OffDevice, off_device};
pub use siblings::siblings;

use std::collections::HashMap;

use crate::format::{Failure, Placed, Report, Warning, WarningCode};
use crate::sites::Label;
use crate::text::Size;
use crate::wording::Names;

/// Call it when all of the job's processes are in the report, and again if more have joined them: what one rank's report
/// calls a neighbour may be another rank.
pub fn diagnose(report: &mut Report) {
    let usages = report.usages();
    let mut cards: HashMap<_, Vec<Placed>> = HashMap::new();
    for placed in &usages {
        cards.entry((&placed.process.host, &placed.usage.uuid)).or_default().push(*placed);
    }
    let decide = |placed: Placed, failure: &Failure| {
        let users = &cards[&(&placed.process.host, &placed.usage.uuid)];
        // NVML is sampled, and may not have shown yet what the job's other processes are known to have held.
        let own_job = Some(cause::own_job_bytes(users, placed, failure)).filter(|bytes| *bytes > 0);
        let is_open = failure.cause.as_ref().is_none_or(|cause| cause.known().is_some() && own_job.is_some());
        is_open.then(|| (cause::decide(users, placed, failure), failure.other_processes_bytes.max(own_job)))
    };
    let each = usages.iter().flat_map(|placed| placed.usage.failures.iter().map(|one| decide(*placed, one)));
    let (decisions, warnings): (Vec<_>, _) = (each.collect(), warnings(report));
    let usages = report.processes.iter_mut().flat_map(|process| &mut process.devices);
    for (failure, decision) in usages.flat_map(|usage| &mut usage.failures).zip(decisions) {
        if let Some((cause, other_processes_bytes)) = decision {
            (failure.cause, failure.other_processes_bytes) = (Some(cause.into()), other_processes_bytes);
        }
    }
    report.warnings.retain(|warning| warning.code != WarningCode::Growing && warning.code != WarningCode::OffDevice);
    report.warnings.extend(warnings);
}

fn warnings(report: &Report) -> Vec<Warning> {
    let (names, mut warnings) = (Names::of(report), Vec::new());
    for one in growing(report) {
        let line = Label::of(&one.lines[0].stack, one.lines[0].library.as_deref());
        let message =
            format!("{} memory kept growing, by {}, most of it at {line}", one.layer, Size(one.grown_bytes()));
        warnings.push(Warning { process: Some(one.process.id.clone()), ..Warning::new(WarningCode::Growing, message) });
    }
    for OffDevice { placed, owner } in off_device(report) {
        let (guest, card, size) = (names.process(placed.process), names.device_of(placed), Size(placed.need_bytes()));
        let message = format!("{guest} held {size} on {card}, which is {}'s card", names.process(owner));
        let process = Some(placed.process.id.clone());
        warnings.push(Warning { process, ..Warning::new(WarningCode::OffDevice, message) });
    }
    warnings
}
