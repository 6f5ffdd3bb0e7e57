//! Judges what was measured. Each verdict is a pure function of a report, and changes no measured figure.

mod cause;
mod earlier_failure;
mod growing;
mod growth;
mod off_device;
mod process;
mod siblings;
mod survival;
mod untested;
mod waste;
mod whole_step;

pub use cause::{MOST_UNATTRIBUTED_BYTES, replaced_bytes, suspects, undecided_rise, wasted};
pub use growing::{Growing, growing, is_notable};
pub use growth::main_keeper;
pub use off_device::{IDLE_BYTES, OffDevice, off_device};
pub use process::judge_process;
pub use siblings::siblings;
pub use survival::survived;
pub use waste::LOADING_FILES;
pub use whole_step::{input_rise, is_in_first_step};

use std::collections::HashMap;

use crate::format::{Cause, Failure, JoinedUsage, Report, Warning, WarningCode};
use crate::sites::Label;
use crate::text::Size;
use crate::wording::Names;

/// Gives each failure its cause, and adds the warnings that need the whole job.
///
/// Call it when all of the job's processes are in the report, and again if more have joined them: what one rank's report
/// calls a neighbour may be another rank.
pub fn judge_job(report: &mut Report) {
    let usages = report.usages();
    let mut cards: HashMap<_, Vec<JoinedUsage>> = HashMap::new();
    for joined in &usages {
        cards.entry((&joined.process.host, &joined.usage.uuid)).or_default().push(*joined);
    }
    let decide = |joined: JoinedUsage, failure: &Failure| {
        let users = &cards[&(&joined.process.host, &joined.usage.uuid)];
        // NVML is sampled, and may not have shown yet what the job's other processes are known to have held.
        let own_job = Some(cause::own_job_bytes(users, joined, failure)).filter(|bytes| *bytes > 0);
        let is_open = failure.cause.as_ref().is_none_or(|cause| cause.known().is_some() && own_job.is_some());
        // A small process may seem to be there only because its end has not been noticed yet.
        let is_notable = || suspects(users, joined, failure).iter().any(|suspect| suspect.cause == Cause::OwnJob);
        is_open.then(|| (cause::decide(users, joined, failure), own_job.filter(|_| is_notable())))
    };
    let each = usages.iter().flat_map(|joined| joined.usage.failures.iter().map(|one| decide(*joined, one)));
    let (decisions, warnings): (Vec<_>, _) = (each.collect(), warnings(report));
    let usages = report.processes.iter_mut().flat_map(|process| &mut process.devices);
    for (failure, decision) in usages.flat_map(|usage| &mut usage.failures).zip(decisions) {
        if let Some((cause, own_job_bytes)) = decision {
            (failure.cause, failure.own_job_bytes) = (Some(cause.into()), own_job_bytes);
        }
    }
    let own_codes = [WarningCode::Growing, WarningCode::OffDevice, WarningCode::UntestedVersion];
    report.warnings.retain(|warning| own_codes.iter().all(|code| warning.code != *code));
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
    for OffDevice { joined, owner } in off_device(report) {
        let (guest, card, size) = (names.process(joined.process), names.device_of(joined), Size(joined.need_bytes()));
        let message = format!("{guest} held {size} on {card}, which is {}'s card", names.process(owner));
        let process = Some(joined.process.id.clone());
        warnings.push(Warning { process, ..Warning::new(WarningCode::OffDevice, message) });
    }
    warnings.extend(report.processes.iter().flat_map(untested::warnings));
    warnings
}
