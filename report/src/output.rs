//! Tells the files that gpualloc writes from each other, and from anything else.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::format::is_saved_at;

/// Enough to reach the end of a page's title.
const HEAD_BYTES: u64 = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    Report,
    Page,
    Trace,
}

impl Output {
    /// None for a file that gpualloc did not write, or that cannot be read.
    pub fn saved_at(path: &Path) -> Option<Self> {
        let mut head = Vec::new();
        File::open(path).ok()?.take(HEAD_BYTES).read_to_end(&mut head).ok()?;
        let text = String::from_utf8_lossy(&head);
        if text.starts_with("<!doctype html>") && text.contains(" · gpualloc</title>") {
            Some(Self::Page)
        } else if text.starts_with(r#"{"displayTimeUnit":"ms","otherData":"#) {
            Some(Self::Trace)
        } else {
            is_saved_at(path, &head).then_some(Self::Report)
        }
    }
}

impl fmt::Display for Output {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Report => "a report",
            Self::Page => "a page",
            Self::Trace => "a trace",
        })
    }
}
