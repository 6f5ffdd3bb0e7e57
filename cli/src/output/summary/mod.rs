//! The text that `run` prints at the end, and `stats` and `report` print again.

use super::Style;
use super::sheet::{Cell, Sheet, Tone};
use super::wording::{self, Names};
use crate::report::Report;

pub fn render(report: &Report, style: Style) -> String {
    let mut sheet = Sheet::new(style);
    let simulated = if report.simulated { " (simulated GPUs)" } else { "" };
    let unused = if report.processes.is_empty() { "; no CUDA use was seen" } else { "" };
    let command = wording::short_command(&report.command);
    sheet.say(0, Tone::Strong, format_args!("gpualloc: {command} {}{simulated}{unused}", wording::outcome(report)));
    for placed in report.usages() {
        sheet.gap();
        sheet.say(0, Tone::Strong, Names::of(report).usage(placed));
        let layers = placed.usage.layers.iter();
        let rows = layers
            .map(|(layer, counter)| vec![Cell::text(wording::layer_title(layer)), Cell::size(counter.peak_bytes)]);
        sheet.table(2, &rows.collect::<Vec<_>>());
    }
    for warning in report.warnings.iter().filter(|warning| warning.code != "no-cuda-activity") {
        sheet.say(0, Tone::Caution, format_args!("warning: {}", warning.message));
    }
    sheet.finish()
}
