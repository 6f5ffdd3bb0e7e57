//! The text that `run` prints at the end, and `stats` and `report` print again. A section with nothing to say is
//! left out.

mod categories;
mod failure;
mod finding;
mod holdings;
mod keepers;
mod listing;
mod ranks;
mod sections;
mod usage;

pub use listing::{By, render_by};
pub use sections::{Section, render_parts};

use crate::findings::OutOfMemory;
use crate::format::{JoinedUsage, Report};
use crate::text::Style;
use crate::text::layout::{Layout, Tone};
use crate::wording::Names;
use crate::{findings, wording};

/// With more devices than this, only the fullest gets its sites and threads.
const MOST_DETAILED: usize = 2;
const MOST_FINDINGS: usize = 4;
const MOST_LEAKS: usize = 3;

pub fn render(report: &Report, style: Style) -> String {
    let mut layout = Layout::new(style);
    header(&mut layout, report);
    let out_of_memory = OutOfMemory::of(report);
    let fatal = out_of_memory.as_ref().filter(|failure| !failure.survived);
    if let Some(fatal) = fatal {
        failure::write(&mut layout, fatal);
    }
    devices(&mut layout, report, fatal.map(|fatal| fatal.joined));
    if let Some(survived) = out_of_memory.filter(|failure| failure.survived) {
        failure::write(&mut layout, &survived);
    }
    for one in findings::findings(report).iter().take(MOST_FINDINGS) {
        finding::write(&mut layout, 0, if one.is_fault { Tone::Caution } else { Tone::Good }, one);
    }
    never_freed(&mut layout, report);
    for sentence in findings::advice(report) {
        layout.gap();
        layout.say(0, Tone::Good, sentence);
    }
    for (index, warning) in findings::warnings(report).iter().enumerate() {
        if index == 0 && !report.processes.is_empty() {
            layout.gap();
        }
        layout.say(0, Tone::Caution, format_args!("warning: {warning}"));
    }
    for (index, doubt) in report.doubts().iter().enumerate() {
        if index == 0 {
            layout.gap();
        }
        layout.say(0, Tone::Caution, format_args!("doubt: {}", doubt.message));
    }
    layout.finish()
}

/// Only what the peak was made of, or else why memory ran out.
pub fn render_peak(report: &Report, style: Style, ran_out: bool) -> String {
    let mut layout = Layout::new(style);
    match OutOfMemory::of(report).filter(|_| ran_out) {
        Some(out_of_memory) => failure::write(&mut layout, &out_of_memory),
        None => devices(&mut layout, report, None),
    }
    layout.finish()
}

fn header(layout: &mut Layout, report: &Report) {
    let simulated = wording::simulated_mark(report);
    let unused = match (report.processes.is_empty(), report.exit) {
        (false, _) => "",
        (true, _) if !report.complete => "; nothing could be counted",
        (true, None) => "; no CUDA use has been seen so far",
        (true, Some(_)) => "; no CUDA use was seen",
    };
    let steps =
        report.steps().map_or_else(String::new, |steps| format!(", {}", wording::count(steps as usize, "step")));
    let command = wording::short_command(&report.command);
    layout.say(
        0,
        Tone::Strong,
        format_args!("gpualloc: {command} {}{steps}{simulated}{unused}", wording::outcome(report)),
    );
    if !report.complete {
        layout.say(0, Tone::Caution, wording::INCOMPLETE);
    }
}

/// `failed` is where a fatal failure was, whose own account of who held what matters more than the details.
fn devices(layout: &mut Layout, report: &Report, failed: Option<JoinedUsage>) {
    let (names, detailed) = (Names::of(report), failed.is_none());
    let by_need = report.usages_by_need();
    let mut shown: Vec<JoinedUsage> = by_need.iter().copied().filter(|joined| joined.need_bytes() > 0).collect();
    let fullest = shown.first().map(|joined| &joined.usage.uuid);
    if names.several_processes {
        ranks::write(layout, report, &by_need);
        shown = Vec::from_iter(failed.or(shown.first().copied()));
    }
    shown.sort_by_key(|joined| joined.usage.ordinal);
    for joined in &shown {
        usage::layers(layout, *joined, names);
        if detailed && (shown.len() <= MOST_DETAILED || fullest == Some(&joined.usage.uuid)) {
            usage::details(layout, *joined);
        }
    }
    if shown.is_empty() && !report.processes.is_empty() && report.complete {
        layout.gap();
        layout.say(0, Tone::Plain, "CUDA was used, but no device memory was allocated.");
    }
    if let Some((sentence, holders)) = findings::host_memory(report) {
        layout.gap();
        layout.say(0, Tone::Plain, sentence);
        holdings::write(layout, 2, &holders);
    }
}

fn never_freed(layout: &mut Layout, report: &Report) {
    let leaks = findings::leaks(report);
    for leak in leaks.iter().take(MOST_LEAKS) {
        layout.gap();
        layout.say(0, Tone::Caution, &leak.title);
        holdings::write(layout, 2, &leak.holdings());
    }
    if leaks.len() > MOST_LEAKS {
        layout.gap();
        layout.say(0, Tone::Faint, format_args!("… and {} more, none larger", leaks.len() - MOST_LEAKS));
    }
    for sentence in findings::tensors_held_at_exit(report).into_iter().chain(findings::left_in_opaque_pools(report)) {
        layout.gap();
        layout.say(0, Tone::Faint, sentence);
    }
}
