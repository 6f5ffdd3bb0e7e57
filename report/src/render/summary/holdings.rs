//! A list of the sites that hold most. Its rows add up, and so do the rows beneath each.

use crate::format::total;
use crate::sites::{Holding, Label};
use crate::text::layout::{Cell, Layout, Tone};
use crate::wording;

const MOST_ROWS: usize = 6;
/// A line that holds a smaller part of the whole than one in this many is not taken apart.
const LARGE_PART: u64 = 10;
/// And a place that holds less of its line than this is left to the remainder.
const NOTABLE_PART: u64 = 50;

pub fn write(layout: &mut Layout, indent: usize, holdings: &[Holding]) {
    let all_bytes = total(holdings.iter().map(|holding| holding.bytes));
    let most_inside = |holding: &Holding| {
        let notable = holding.inside.iter().take_while(|(_, bytes)| *bytes >= holding.bytes / NOTABLE_PART).count();
        match &holding.inside[..notable] {
            _ if holding.bytes < all_bytes / LARGE_PART => 0,
            // One place in a package that holds it all seldom says more than the line does.
            [(only, bytes)] if only.line.is_some() && *bytes > holding.bytes - holding.bytes / NOTABLE_PART => 0,
            _ if holding.bytes > all_bytes / 2 => notable.min(4),
            _ => notable.min(2),
        }
    };
    // A line that only counts the rest is no shorter than one more site.
    let most = if holdings.len() > MOST_ROWS { MOST_ROWS - 1 } else { MOST_ROWS };
    layout.table(indent, &rows(holdings, most, most_inside));
}

pub fn rows(holdings: &[Holding], most: usize, most_inside: impl Fn(&Holding) -> usize) -> Vec<Vec<Cell>> {
    let (shown, rest) = holdings.split_at(most.min(holdings.len()));
    let mut rows = Vec::new();
    for holding in shown {
        rows.push(row(holding.bytes, "", &holding.label, Tone::Plain));
        rows.extend(rows_inside(holding, most_inside(holding)));
    }
    if !rest.is_empty() {
        rows.push(remainder(total(rest.iter().map(|holding| holding.bytes)), wording::count(rest.len(), "more site")));
    }
    rows
}

fn rows_inside(holding: &Holding, most: usize) -> Vec<Vec<Cell>> {
    let shown = &holding.inside[..most.min(holding.inside.len())];
    let mut rows: Vec<_> = shown.iter().map(|(label, bytes)| row(*bytes, "└ ", label, Tone::Faint)).collect();
    let rest_bytes = holding.bytes.saturating_sub(total(shown.iter().map(|(_, bytes)| *bytes)));
    rows.extend((!shown.is_empty() && rest_bytes > 0).then(|| remainder(rest_bytes, "└ the rest")));
    rows
}

fn row(bytes: u64, prefix: &str, label: &Label, tone: Tone) -> Vec<Cell> {
    let cells = [Cell::size(bytes), Cell::text(format_args!("{prefix}{}", label.place())), Cell::text(label.detail())];
    cells.map(|cell| cell.toned(tone)).into()
}

fn remainder(bytes: u64, words: impl std::fmt::Display) -> Vec<Cell> {
    [Cell::size(bytes), Cell::text(words)].map(|cell| cell.toned(Tone::Faint)).into()
}
