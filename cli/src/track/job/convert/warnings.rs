//! What the user should know about the figures, each with what to do about it.

use std::collections::BTreeSet;
use std::io;

use gpualloc_model::MOST_NAME_BYTES;
use gpualloc_report::text::Size;
use gpualloc_report::{Layer, Process, Report, Usage, Warning, WarningCode};
use gpualloc_stats::layout::Note;
use gpualloc_stats::read::Snapshot;

pub fn state_lost() -> Warning {
    let message = "the folder for live state was full, unwritable or removed, so some processes may be uncounted; \
                   set GPUALLOC_DIR to another";
    Warning::new(WarningCode::StateUnavailable, message)
}

pub fn unknown_python(version: &str) -> Warning {
    let message = format!(
        "this Python ({version}) is unknown to gpualloc, so its lines, steps and categories are not seen, though totals \
         are exact; use CPython 3.9 to 3.15 with the GIL, or upgrade gpualloc"
    );
    Warning::new(WarningCode::UnknownPython, message)
}

pub fn damaged(error: &io::Error, process: Option<&Process>) -> Warning {
    let message = format!("a process's counts cannot be read ({error}); the program may have written over them");
    Warning { process: process.map(|process| process.id.clone()), ..Warning::new(WarningCode::StateDamaged, message) }
}

/// `left` has the PIDs of descendants that outlive the command, whether or not they have used CUDA.
pub fn about_job(report: &Report, left: Vec<u32>) -> Vec<Warning> {
    let mut warnings = Vec::new();
    if report.processes.is_empty() && report.complete {
        warnings.push(Warning::new(WarningCode::NoCudaActivity, "no CUDA use was seen"));
    }
    let tracked = report.processes.iter().filter(|process| process.running).map(|process| process.pid);
    let left: BTreeSet<u32> = tracked.chain(left).collect();
    if report.exit.is_some() && !left.is_empty() {
        let left = left.iter().map(u32::to_string).collect::<Vec<_>>().join(", ");
        let message =
            format!("the command has left processes running (pid {left}); what they do from here on is not counted");
        warnings.push(Warning::new(WarningCode::StillRunning, message));
    }
    let folded = report.processes.iter().filter(|process| process.folded).count();
    if folded > 0 {
        let message = format!(
            "to save room, {folded} of the {} processes have lost their call sites, threads and regions; \
             the largest keep theirs, and all totals are exact",
            report.processes.len()
        );
        warnings.push(Warning::new(WarningCode::ProcessesFolded, message));
    }
    warnings
}

pub fn about_process(snapshot: &Snapshot, process: &Process) -> Vec<Warning> {
    let mut warnings: Vec<Warning> = snapshot.notes.iter().map(|(note, subject)| noted(*note, subject)).collect();
    if snapshot.torn {
        warnings.push(Warning::new(
            WarningCode::Torn,
            "the process allocated too fast to be read at one instant, so its rows may not add up",
        ));
    }
    if warnings.iter().all(|warning| warning.code != WarningCode::LayerMissing) {
        warnings.extend(missing_layers(process));
    }
    warnings.extend(stray_contexts(snapshot, process));
    warnings.extend(process.devices.iter().filter_map(out_of_memory));
    warnings
}

fn noted(note: Note, subject: &str) -> Warning {
    let layer = Layer::named(subject);
    let framework = layer.owner();
    let (code, message) = match note {
        Note::NoRoom => return state_lost(),
        Note::Missed => (WarningCode::Uncounted, "some allocations could not be counted".into()),
        Note::UnknownFunction => (
            WarningCode::UnknownFunction,
            format!("the driver handed out a form of {subject} that this gpualloc does not know; upgrade gpualloc"),
        ),
        Note::UnseenFree => (
            WarningCode::Uncounted,
            "memory was freed by a way that gpualloc cannot see, so live bytes and peaks may be too high".into(),
        ),
        Note::TooManyThreads => (WarningCode::TooManyThreads, "later threads share one row; totals are exact".into()),
        Note::TooManySites => (WarningCode::TooManySites, "later call sites share one row; totals are exact".into()),
        Note::UnknownPython => return unknown_python(subject),
        Note::NoFrameworkStats => (
            WarningCode::LayerMissing,
            format!("{framework} keeps no memory stats with this allocator, so there is no {layer} layer; see driver"),
        ),
        Note::RefusedPool => (
            WarningCode::LayerMissing,
            format!(
                "the pool '{subject}' is not counted: a process may name four, each by up to {MOST_NAME_BYTES} letters, \
                 digits, '-', '_' and '.', and not as a layer or category of gpualloc's"
            ),
        ),
        Note::UnknownFramework => (
            WarningCode::LayerMissing,
            format!("this version of {framework} is unknown, so there is no {layer} layer; see driver"),
        ),
    };
    Warning::new(code, message)
}

/// A framework has taken memory from the driver and said nothing about its use.
fn missing_layers(process: &Process) -> impl Iterator<Item = Warning> {
    let libraries = process.devices.iter().flat_map(|usage| &usage.libraries);
    let frameworks: BTreeSet<Layer> = libraries.filter_map(|library| Layer::pooled_by(&library.name)).collect();
    let seen = |layer: &Layer| {
        let failed = |usage: &Usage| usage.failures.iter().any(|failure| failure.layer == *layer);
        process.devices.iter().any(|usage| usage.layers.contains_key(layer) || failed(usage))
    };
    frameworks.into_iter().filter(move |layer| !seen(layer)).map(|layer| {
        let why = "its own allocator is switched off, or its version is unknown";
        Warning::new(
            WarningCode::LayerMissing,
            format!("there is no {layer} layer for {}: {why}; see driver", layer.owner()),
        )
    })
}

fn stray_contexts(snapshot: &Snapshot, process: &Process) -> Option<Warning> {
    let allocates =
        |usage: &Usage| usage.layers.keys().any(|layer| *layer != Layer::NVML) || !usage.failures.is_empty();
    let devices = snapshot.devices.iter().zip(&process.devices);
    let strays: Vec<&Usage> = devices
        .filter(|(raw, usage)| raw.record.has_context != 0 && !allocates(usage))
        .map(|(_, usage)| usage)
        .collect();
    let names = strays.iter().map(|usage| match usage.layers.get(&Layer::NVML) {
        Some(nvml) => format!("cuda:{} ({})", usage.ordinal, Size(nvml.peak_bytes)),
        None => format!("cuda:{}", usage.ordinal),
    });
    let remedy = match process.devices.iter().filter(|usage| allocates(usage)).count() {
        0 => return None,
        1 => "choose the device before the first CUDA call, or set CUDA_VISIBLE_DEVICES",
        // It may have chosen its own card in time, and opened the rest when it reached for a second.
        _ => "set CUDA_VISIBLE_DEVICES to the cards that it needs",
    };
    let names = names.collect::<Vec<_>>().join(", ");
    let message = format!("the process has a context on {names} but never allocates there; {remedy}");
    (!strays.is_empty()).then(|| Warning::new(WarningCode::StrayContext, message))
}

fn out_of_memory(usage: &Usage) -> Option<Warning> {
    let failure = usage.failures.iter().rfind(|failure| !failure.recovered)?;
    let message = format!("cuda:{} had no room for {} more", usage.ordinal, Size(failure.requested_bytes));
    Some(Warning::new(WarningCode::OutOfMemory, message))
}
