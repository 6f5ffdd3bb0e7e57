//! A conclusion as plain data, which any output can lay out.

use serde::Serialize;

use crate::format::total;
use crate::sites::{Holding, Label};
use crate::wording;

const MOST_ROWS: usize = 4;

/// Its texts can hold a program's own, so make them printable before showing them.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Finding {
    /// A cause's name for a failure. Otherwise `growing`, `may-be-growing`, a kind of waste,
    /// `off-device`, `cache`, `activations`, `optimizer-state`,
    /// `optimizer-temporaries`, `logits`, `workspaces`, `pinned-rounding` or `exported`.
    pub kind: &'static str,
    /// Something is wrong, as opposed to something that could be better.
    pub is_fault: bool,
    /// The conclusion, in one or two sentences.
    pub title: String,
    /// What to do about it.
    pub sentences: Vec<String>,
    pub evidence: Vec<Evidence>,
    /// The user's line, such as `train.py:52`.
    pub line: Option<String>,
    /// What is at stake.
    pub bytes: u64,
}

/// One row of figures behind a finding.
#[derive(Clone, Debug, Serialize)]
pub struct Evidence {
    pub bytes: u64,
    /// A line, a library or a process.
    pub subject: String,
    pub detail: String,
}

impl Finding {
    /// The title and the sentences.
    pub fn text(&self) -> String {
        [&self.title].into_iter().chain(&self.sentences).map(String::as_str).collect::<Vec<_>>().join(" ")
    }
}

impl Evidence {
    pub(super) fn new(bytes: u64, subject: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { bytes, subject: subject.into(), detail: detail.into() }
    }

    pub(super) fn of_holdings(holdings: &[Holding]) -> Vec<Self> {
        Self::few(holdings.iter().map(|one| Self::new(one.bytes, one.label.place(), one.label.detail())), "site")
    }

    /// The first of them, and one row for the rest.
    pub(super) fn few(rows: impl IntoIterator<Item = Self>, noun: &str) -> Vec<Self> {
        let mut rows: Vec<Self> = rows.into_iter().collect();
        if rows.len() > MOST_ROWS {
            let rest = rows.split_off(MOST_ROWS - 1);
            let subject = wording::count(rest.len(), &format!("more {noun}"));
            rows.push(Self::new(total(rest.iter().map(|row| row.bytes)), subject, ""));
        }
        rows
    }
}

/// None for a site that has no line.
pub(super) fn line_of(label: &Label) -> Option<String> {
    label.line.map(|_| label.place())
}
