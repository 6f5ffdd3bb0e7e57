//! A short list of the sites that hold most.

use crate::format::total;
use crate::sites::{Holding, Label};
use crate::text::layout::{Cell, Layout, Tone};
use crate::wording;

const MOST_ROWS: usize = 6;
const MOST_INSIDE: usize = 3;

pub fn write(layout: &mut Layout, indent: usize, holdings: &[Holding]) {
    let all_bytes = total(holdings.iter().map(|holding| holding.bytes));
    // A line that only counts the rest is no shorter than one more site.
    let (shown, rest) = holdings.split_at(if holdings.len() > MOST_ROWS { MOST_ROWS - 1 } else { holdings.len() });
    let mut rows = Vec::new();
    for holding in shown {
        rows.push(row(holding.bytes, "", &holding.label, Tone::Plain));
        if holding.bytes > all_bytes / 2 && holding.inside.len() > 1 {
            let inside = holding.inside.iter().take(MOST_INSIDE);
            rows.extend(inside.map(|(label, bytes)| row(*bytes, "└ ", label, Tone::Faint)));
        }
    }
    if !rest.is_empty() {
        let bytes = total(rest.iter().map(|holding| holding.bytes));
        let cells = [Cell::size(bytes), Cell::text(wording::count(rest.len(), "more site"))];
        rows.push(cells.map(|cell| cell.toned(Tone::Faint)).into());
    }
    layout.table(indent, &rows);
}

fn row(bytes: u64, prefix: &str, label: &Label, tone: Tone) -> Vec<Cell> {
    let cells = [Cell::size(bytes), Cell::text(format_args!("{prefix}{}", label.place())), Cell::text(&label.function)];
    cells.map(|cell| cell.toned(tone)).into()
}
