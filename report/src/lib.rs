//! The report, which is the one value from which every output is made, and the pure functions of it.

#![forbid(unsafe_code)]

pub mod contents;
pub mod diff;
pub mod findings;
mod format;
pub mod gates;
mod merge;
mod output;
pub mod render;
pub mod sites;
pub mod text;
mod verdicts;
pub mod wording;

pub use format::*;
pub use merge::merge;
pub use output::Output;
pub use verdicts::{MOST_UNATTRIBUTED_BYTES, growing, judge_job, judge_process};
