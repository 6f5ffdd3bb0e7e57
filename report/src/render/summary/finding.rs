//! Lays out a finding: its conclusion, what to do, and the figures behind it.

use crate::findings::Finding;
use crate::text::layout::{Cell, Layout, Tone};

pub fn write(layout: &mut Layout, indent: usize, tone: Tone, finding: &Finding) {
    layout.gap();
    layout.say(indent, tone, &finding.title);
    if !finding.sentences.is_empty() {
        layout.say(indent, Tone::Plain, finding.sentences.join(" "));
    }
    let rows = finding
        .evidence
        .iter()
        .map(|row| vec![Cell::size(row.bytes), Cell::text(&row.subject), Cell::text(&row.detail).toned(Tone::Faint)]);
    layout.table(indent + 2, &rows.collect::<Vec<_>>());
}
