//! Conclusions that need the whole job, and are saved in its report: each failure's cause, and two warnings.

mod cause;
mod growing;
mod off_device;
mod siblings;

pub use cause::suspects;
pub use growing::{Growing, growing};
pub use off_device::{OffDevice, off_device};
pub use siblings::siblings;

use crate::format::{Failure, Placed, Report, Warning, WarningCode};
use crate::sites::Label;
use crate::text::Size;
use crate::wording::Names;

/// Call it once, when all of the job's processes are in the report.
pub fn diagnose(report: &mut Report) {
    let usages = report.usages();
    let decide = |placed: Placed, failure: &Failure| {
        // NVML is sampled, and may not have shown yet what the job's other processes are known to have held.
        let own_job = Some(cause::own_job_bytes(&usages, placed, failure)).filter(|bytes| *bytes > 0);
        (cause::decide(&usages, placed, failure), failure.other_processes_bytes.max(own_job))
    };
    let each = usages.iter().flat_map(|placed| placed.usage.failures.iter().map(|one| decide(*placed, one)));
    let (decisions, warnings): (Vec<_>, _) = (each.collect(), warnings(report));
    let usages = report.processes.iter_mut().flat_map(|process| &mut process.devices);
    for (failure, (cause, other_processes_bytes)) in usages.flat_map(|usage| &mut usage.failures).zip(decisions) {
        (failure.cause, failure.other_processes_bytes) = (Some(cause.into()), other_processes_bytes);
    }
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
