//! The text of `gpualloc diff`.

use std::cmp::Reverse;

use crate::diff::{Change, Diff, Part};
use crate::format::{Layer, Report};
use crate::text::layout::{Cell, Layout, Tone};
use crate::text::{Size, Style};
use crate::wording;

const MOST_PARTS: usize = 3;
const MOST_ROWS: usize = 8;

pub fn render(old: &Report, new: &Report, diff: &Diff, style: Style) -> String {
    let mut layout = Layout::new(style);
    for (name, report) in [("old", old), ("new", new)] {
        let simulated = wording::simulated_mark(report);
        let doubt = report.doubt().map_or_else(String::new, |doubt| format!(", and {doubt}"));
        let (command, outcome) = (wording::short_command(&report.command), wording::outcome(report));
        layout.say(0, Tone::Strong, format_args!("{name}: {command} {outcome}{simulated}{doubt}"));
    }
    // Between two moments of a run, what is held now shows a leak; between two runs, the peak shows a regression.
    let live = Figure { is_live: true, words: if new.exit.is_none() { "held now" } else { "held at the end" } };
    let peak = Figure { is_live: false, words: "peak" };
    let figures = if diff.same_run { [live, peak] } else { [peak, live] };

    let mut changed: Vec<&Part> =
        diff.parts.iter().filter(|part| figures.iter().any(|figure| figure.moved(part))).collect();
    changed.sort_by_key(|part| Reverse(figures.map(|figure| figure.largest_change(part))));
    let [first, second] = figures;
    for part in changed.iter().take(MOST_PARTS) {
        let leading = if first.moved(part) { first } else { second };
        leading.layers(&mut layout, part);
        leading.causes(&mut layout, part);
        if first.moved(part) && second.adds_to(first, part) {
            second.layers(&mut layout, part);
        }
    }
    if changed.is_empty() {
        layout.gap();
        layout.say(0, Tone::Plain, "Nothing changed.");
    } else if changed.len() > MOST_PARTS {
        layout.gap();
        layout.say(0, Tone::Faint, format_args!("{} more changed; --json lists all", changed.len() - MOST_PARTS));
    }
    layout.finish()
}

/// One of the two figures that everything has.
#[derive(Clone, Copy)]
struct Figure {
    is_live: bool,
    words: &'static str,
}

impl Figure {
    fn of(self, peak: Change, live: Change) -> Change {
        if self.is_live { live } else { peak }
    }

    /// Among the layers that are counted, not sampled.
    fn largest_change(self, part: &Part) -> u128 {
        let counted = part.layers.iter().filter(|layer| layer.layer != Layer::NVML);
        counted.map(|layer| self.of(layer.peak_bytes, layer.live_bytes).change.unsigned_abs()).max().unwrap_or(0)
    }

    fn moved(self, part: &Part) -> bool {
        let site_moved = part.sites.iter().any(|site| self.of(site.at_peak_bytes, site.live_bytes).change != 0);
        site_moved || self.largest_change(part) > 0
    }

    /// It changed, and not just along with `other`, as a pool does that is never given back.
    fn adds_to(self, other: Self, part: &Part) -> bool {
        part.layers.iter().filter(|layer| layer.layer != Layer::NVML).any(|layer| {
            let [own, others] = [self, other].map(|figure| figure.of(layer.peak_bytes, layer.live_bytes).change);
            own != 0 && own != others
        })
    }

    fn layers(self, layout: &mut Layout, part: &Part) {
        let mut layers: Vec<_> = part.layers.iter().collect();
        layers.sort_by_key(|layer| layer.layer.order());
        let mut rows = vec![vec![Cell::text(format_args!("{}: {}", wording::capitalized(&part.name), self.words))]];
        rows[0].extend(["old", "new", "change"].map(|head| Cell::figure(head).toned(Tone::Faint)));
        for layer in layers {
            let change = self.of(layer.peak_bytes, layer.live_bytes);
            let percent = match change {
                Change { old: 0, .. } | Change { change: 0, .. } => String::new(),
                _ => format!("{:+.1}%", change.change as f64 / change.old as f64 * 100.0),
            };
            let name = Cell::text(layer.layer.title());
            rows.push(vec![
                name,
                Cell::size(change.old),
                Cell::size(change.new),
                signed(change),
                Cell::figure(percent),
            ]);
        }
        layout.gap();
        layout.titled_table(rows);
    }

    /// The libraries and sites behind a change. A pool's sites only repeat those of the framework above it.
    fn causes(self, layout: &mut Layout, part: &Part) {
        let libraries = part
            .libraries
            .iter()
            .map(|library| (self.of(library.at_peak_bytes, library.live_bytes), library.name.clone(), String::new()));
        list(layout, "By library", libraries.collect());
        let mut layers: Vec<&Layer> = part.layers.iter().map(|layer| &layer.layer).collect();
        layers.sort_by_key(|layer| layer.order());
        for layer in layers {
            let sites = part.sites.iter().filter(|site| site.layer == *layer && !site.is_cache).map(|site| {
                (self.of(site.at_peak_bytes, site.live_bytes), site.label().place(), site.function.clone())
            });
            list(layout, &format!("By site ({layer})"), sites.collect());
        }
    }
}

/// Rows of a change, a place and a function, the largest changes first.
fn list(layout: &mut Layout, title: &str, mut changes: Vec<(Change, String, String)>) {
    changes.retain(|(change, ..)| change.change != 0);
    if changes.is_empty() {
        return;
    }
    changes.sort_by_key(|(change, ..)| Reverse((change.change.unsigned_abs(), change.change)));
    let rows = changes.iter().take(MOST_ROWS).map(|(change, place, function)| {
        let span = Cell::figure(format_args!("{} → {}", Size(change.old), Size(change.new))).toned(Tone::Faint);
        vec![signed(*change), Cell::text(place), Cell::text(function), span]
    });
    layout.gap();
    layout.say(2, Tone::Strong, title);
    layout.table(4, &rows.collect::<Vec<_>>());
    if changes.len() > MOST_ROWS {
        layout.say(4, Tone::Faint, format_args!("… and {} more", changes.len() - MOST_ROWS));
    }
}

fn signed(change: Change) -> Cell {
    let size = Size(change.new.abs_diff(change.old));
    match change.change {
        0 => Cell::figure("none").toned(Tone::Faint),
        1.. => Cell::figure(format_args!("+{size}")).toned(Tone::Alarm),
        _ => Cell::figure(format_args!("-{size}")).toned(Tone::Good),
    }
}
