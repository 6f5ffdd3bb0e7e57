//! The rows of a table of sites. They add up, and so do the rows inside each.

use serde_json::{Value, json};

use crate::format::total;
use crate::sites::{Holding, Label};
use crate::wording;

const MOST_INSIDE: usize = 8;

/// Those past `most` become one.
pub fn rows(holdings: &[Holding], most: usize) -> Value {
    let (shown, rest) = holdings.split_at(most.min(holdings.len()));
    let rows = shown.iter().map(|holding| {
        let mut row = row(&holding.label, holding.bytes);
        row["allocs"] = json!(holding.allocs);
        row["inside"] = inside(holding, most.min(MOST_INSIDE));
        row
    });
    let rest_bytes = total(rest.iter().map(|holding| holding.bytes));
    rows.chain((!rest.is_empty()).then(|| remainder(&wording::count(rest.len(), "more site"), rest_bytes))).collect()
}

fn inside(holding: &Holding, most: usize) -> Value {
    let shown = &holding.inside[..most.min(holding.inside.len())];
    let rest_bytes = holding.bytes.saturating_sub(total(shown.iter().map(|(_, bytes)| *bytes)));
    let words = if shown.len() < holding.inside.len() { "the rest" } else { "the line itself" };
    let rest = (!shown.is_empty() && rest_bytes > 0).then(|| remainder(words, rest_bytes));
    shown.iter().map(|(label, bytes)| row(label, *bytes)).chain(rest).collect()
}

pub fn label(label: &Label) -> Value {
    json!({ "place": label.place(), "detail": label.detail() })
}

fn row(of: &Label, bytes: u64) -> Value {
    let mut row = label(of);
    row["bytes"] = json!(bytes);
    row
}

fn remainder(words: &str, bytes: u64) -> Value {
    json!({ "place": words, "bytes": bytes })
}
