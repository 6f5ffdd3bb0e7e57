//! Names the lines whose few blocks keep a pool from releasing segments that are mostly free.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::finding::Evidence;
use crate::format::PoolMap;
use crate::sites::Label;
use crate::text::Size;

/// A row for each line, with the size of those segments, largest first.
pub fn lines_that_pin(map: &PoolMap) -> Vec<Evidence> {
    let mut lines: BTreeMap<String, (u64, u64)> = BTreeMap::new();
    for pin in &map.pinned_by {
        let (pinned, live) = lines.entry(Label::of(&pin.stack, None).place()).or_default();
        (*pinned, *live) = (pinned.saturating_add(pin.pinned_bytes), live.saturating_add(pin.live_bytes));
    }
    let row = |(place, (pinned, live))| {
        Evidence::new(pinned, place, format!("uses {} of this, so the rest cannot be released", Size(live)))
    };
    let mut rows: Vec<Evidence> = lines.into_iter().map(row).collect();
    rows.sort_by_key(|row| Reverse(row.bytes));
    rows
}
