//! The table of what keeps the memory.

use crate::findings::keepers;
use crate::format::{Search, Site, total};
use crate::text::layout::{Cell, Tone};
use crate::wording;

/// At most `most` rows, and then one for the rest. Those with less than `least_bytes` go into that too.
pub fn table(search: &Search, sites: &[Site], most: usize, least_bytes: u64) -> Vec<Vec<Cell>> {
    let mut rows = keepers::rows(search, sites);
    let rest = rows.split_off(rows.iter().take(most).take_while(|row| row.bytes >= least_bytes).count());
    let cells = |bytes, name: &str, detail: &str| {
        vec![Cell::size(bytes), Cell::text(name), Cell::text(detail).toned(Tone::Faint)]
    };
    let mut table: Vec<_> = rows.iter().map(|row| cells(row.bytes, &row.name, &row.detail)).collect();
    if !rest.is_empty() {
        table.push(cells(total(rest.iter().map(|row| row.bytes)), &wording::count(rest.len(), "more keeper"), ""));
    }
    table
}
