//! The text of `gpualloc diff`.

use std::cmp::Reverse;

use crate::diff::{Change, Comparison, Diff, LineChange};
use crate::findings::OutOfMemory;
use crate::format::{Layer, Report};
use crate::sites::Label;
use crate::text::layout::{Cell, Layout, Tone};
use crate::text::{Size, Style};
use crate::wording;

const MOST_PARTS: usize = 3;
const MOST_ROWS: usize = 8;
const MOST_MODULES: usize = 4;
const MOST_INSIDE: usize = 3;
/// A site whose change is less than one part in this many of the largest is not taken apart.
const LARGE_PART: u128 = 10;

pub fn render(old: &Report, new: &Report, diff: &Diff, style: Style) -> String {
    let mut layout = Layout::new(style);
    for (name, report) in [("old", old), ("new", new)] {
        let simulated = wording::simulated_mark(report);
        let reason = report.why_unreliable().map_or_else(String::new, |reason| format!(", and {reason}"));
        let (command, outcome) = (wording::short_command(&report.command), wording::outcome(report));
        layout.say(0, Tone::Strong, format_args!("{name}: {command} {outcome}{simulated}{reason}"));
        if let Some(failure) = OutOfMemory::of(report) {
            let place = Label::of(&failure.failure.stack, None).place();
            let place = if failure.failure.stack.is_empty() { String::new() } else { format!(" at {place}") };
            layout.say(2, Tone::Alarm, format_args!("{}{place}. Its peaks leave that out.", failure.headline()));
        }
    }
    // Between two moments of a run, what is held now shows a leak; between two runs, the peak shows a regression.
    let live = Figure { is_live: true, words: if new.exit.is_none() { "held now" } else { "held at the end" } };
    let peak = Figure { is_live: false, words: "peak" };
    let figures = if diff.same_run { [live, peak] } else { [peak, live] };

    let mut changed: Vec<&Comparison> =
        diff.parts.iter().filter(|comparison| figures.iter().any(|figure| figure.moved(comparison))).collect();
    changed.sort_by_key(|comparison| Reverse(figures.map(|figure| figure.largest_change(comparison))));
    let [first, second] = figures;
    for comparison in changed.iter().take(MOST_PARTS) {
        let leading = if first.moved(comparison) { first } else { second };
        leading.layers(&mut layout, comparison);
        leading.causes(&mut layout, comparison);
        if first.moved(comparison) && second.adds_to(first, comparison) {
            second.layers(&mut layout, comparison);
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

    fn of_line(self, line: &LineChange) -> Change {
        self.of(line.at_peak_bytes, line.live_bytes)
    }

    /// Among the layers that are counted, not sampled.
    fn largest_change(self, comparison: &Comparison) -> u128 {
        let counted = comparison.layers.iter().filter(|layer| layer.layer != Layer::NVML);
        counted.map(|layer| self.of(layer.peak_bytes, layer.live_bytes).change.unsigned_abs()).max().unwrap_or(0)
    }

    fn moved(self, comparison: &Comparison) -> bool {
        let site_moved = comparison.sites.iter().any(|site| self.of_line(&site.line).change != 0);
        let category_moved =
            comparison.categories.iter().any(|one| self.of(one.at_peak_bytes, one.live_bytes).change != 0);
        site_moved || category_moved || self.largest_change(comparison) > 0
    }

    /// It changed, and not just along with `other`, as a pool does that is never given back.
    fn adds_to(self, other: Self, comparison: &Comparison) -> bool {
        comparison.layers.iter().filter(|layer| layer.layer != Layer::NVML).any(|layer| {
            let [own, others] = [self, other].map(|figure| figure.of(layer.peak_bytes, layer.live_bytes).change);
            own != 0 && own != others
        })
    }

    fn layers(self, layout: &mut Layout, comparison: &Comparison) {
        let mut layers: Vec<_> = comparison.layers.iter().collect();
        layers.sort_by_key(|layer| layer.layer.order());
        let mut rows =
            vec![vec![Cell::text(format_args!("{}: {}", wording::capitalized(&comparison.name), self.words))]];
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
                signed(change.change),
                Cell::figure(percent),
            ]);
        }
        layout.gap();
        layout.titled_table(rows);
    }

    /// What is behind a change. A pool's sites only repeat those of the framework above it.
    fn causes(self, layout: &mut Layout, comparison: &Comparison) {
        let categories = comparison.categories.iter().map(|one| {
            Row::new(self.of(one.at_peak_bytes, one.live_bytes), &one.name, if one.exact { "" } else { "not exact" })
        });
        list(layout, "By category", MOST_ROWS, categories.collect());
        let modules = comparison.modules.iter().filter(|_| !self.is_live).map(|one| {
            Row::new(one.at_peak_bytes, if one.path.is_empty() { "the outermost module" } else { &one.path }, "")
        });
        list(layout, "By module", MOST_MODULES, modules.collect());
        let libraries =
            comparison.libraries.iter().map(|one| Row::new(self.of(one.at_peak_bytes, one.live_bytes), &one.name, ""));
        list(layout, "By library", MOST_ROWS, libraries.collect());

        let of_line = |line: &LineChange| Row::new(self.of_line(line), line.label().place(), line.label().detail());
        let mut layers: Vec<&Layer> = comparison.layers.iter().map(|layer| &layer.layer).collect();
        layers.sort_by_key(|layer| layer.order());
        for layer in layers {
            let sites = comparison.sites.iter().filter(|site| site.layer == *layer && !site.is_cache);
            let sites =
                sites.map(|site| Row { inside: site.inside.iter().map(of_line).collect(), ..of_line(&site.line) });
            list(layout, &format!("By site ({layer})"), MOST_ROWS, sites.collect());
        }
    }
}

struct Row {
    change: Change,
    name: String,
    detail: String,
    inside: Vec<Row>,
}

impl Row {
    fn new(change: Change, name: impl ToString, detail: impl ToString) -> Self {
        Self { change, name: name.to_string(), detail: detail.to_string(), inside: Vec::new() }
    }

    fn cells(&self, prefix: &str) -> Vec<Cell> {
        let tone = if prefix.is_empty() { Tone::Plain } else { Tone::Faint };
        let span = Cell::figure(format_args!("{} → {}", Size(self.change.old), Size(self.change.new)));
        let [name, detail] = [&format!("{prefix}{}", self.name), &self.detail].map(|text| Cell::text(text).toned(tone));
        vec![signed(self.change.change), name, detail, span.toned(Tone::Faint)]
    }
}

fn largest_changes_first(mut rows: Vec<Row>) -> Vec<Row> {
    rows.retain(|row| row.change.change != 0);
    rows.sort_by_key(|row| Reverse((row.change.change.unsigned_abs(), row.change.change)));
    rows
}

/// The rows add up to the whole change, and those beneath a row to that row's.
fn list(layout: &mut Layout, title: &str, most: usize, rows: Vec<Row>) {
    let mut rows = largest_changes_first(rows);
    let Some(largest) = rows.first().map(|row| row.change.change.unsigned_abs()) else { return };
    let rest = rows.split_off(most.min(rows.len()));
    let sum = |rows: &[Row]| rows.iter().map(|row| row.change.change).sum::<i128>();
    let remainder = |change, words: &str| vec![signed(change), Cell::text(words).toned(Tone::Faint)];
    let mut table = Vec::new();
    for row in rows {
        table.push(row.cells(""));
        let mut inside = largest_changes_first(row.inside);
        inside.truncate(if row.change.change.unsigned_abs() >= largest / LARGE_PART { MOST_INSIDE } else { 0 });
        table.extend(inside.iter().map(|row| row.cells("└ ")));
        if !inside.is_empty() && sum(&inside) != row.change.change {
            table.push(remainder(row.change.change - sum(&inside), "└ the rest"));
        }
    }
    table.extend((!rest.is_empty()).then(|| remainder(sum(&rest), &format!("{} more", rest.len()))));
    layout.gap();
    layout.say(2, Tone::Strong, title);
    layout.table(4, &table);
}

fn signed(change: i128) -> Cell {
    let size = Size(change.unsigned_abs().try_into().unwrap_or(u64::MAX));
    match change {
        0 => Cell::figure("none").toned(Tone::Faint),
        1.. => Cell::figure(format_args!("+{size}")).toned(Tone::Alarm),
        _ => Cell::figure(format_args!("-{size}")).toned(Tone::Good),
    }
}
