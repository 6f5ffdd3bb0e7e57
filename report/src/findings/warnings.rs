//! A report's warnings, less what other findings say better, and without a line for each of a thousand ranks.

use std::collections::{BTreeMap, HashSet};

use super::{OutOfMemory, advice};
use crate::format::{Report, Warning, WarningCode};
use crate::verdicts;
use crate::wording::Names;

const MOST_OF_A_KIND: usize = 3;

pub fn warnings(report: &Report) -> Vec<String> {
    let explained = OutOfMemory::of(report).is_some();
    let advised = advice::covers_idle_devices(report);
    let (grows, strays) = (!verdicts::growing(report).is_empty(), !verdicts::off_device(report).is_empty());
    let said_elsewhere = |warning: &Warning| match warning.code.known() {
        Some(WarningCode::NoCudaActivity) => report.processes.is_empty(),
        Some(WarningCode::OutOfMemory) => explained,
        Some(WarningCode::Growing) => grows,
        Some(WarningCode::OffDevice) => strays,
        Some(WarningCode::StrayContext) => advised,
        _ => false,
    };
    let mut seen = HashSet::new();
    let mut kinds: BTreeMap<&str, Vec<&Warning>> = BTreeMap::new();
    for warning in report.warnings.iter().filter(|warning| !said_elsewhere(warning) && seen.insert(&warning.message)) {
        kinds.entry(warning.code.name()).or_default().push(warning);
    }
    let mut lines = Vec::new();
    for (code, kind) in kinds {
        lines.extend(kind.iter().take(MOST_OF_A_KIND).map(|warning| with_owner(report, warning)));
        if kind.len() > MOST_OF_A_KIND {
            lines.push(format!("{} more of that kind ({code}) are in the JSON report", kind.len() - MOST_OF_A_KIND));
        }
    }
    lines
}

fn with_owner(report: &Report, warning: &Warning) -> String {
    let names = Names::of(report);
    let same = report.warnings.iter().filter(|other| other.message == warning.message).count();
    let process = report.processes.iter().find(|process| Some(&process.id) == warning.process.as_ref());
    match process.filter(|_| names.several_processes).map(|process| names.process(process)) {
        Some(owner) if same > 1 => format!("{owner} and {} more: {}", same - 1, warning.message),
        Some(owner) if !warning.message.contains(&owner) => format!("{owner}: {}", warning.message),
        _ => warning.message.clone(),
    }
}
