//! The report, which is the one value from which every output is made, and the pure functions of it.

#![forbid(unsafe_code)]

pub mod contents;
mod diagnosis;
pub mod diff;
pub mod findings;
mod format;
pub mod gates;
mod merge;
pub mod render;
pub mod sites;
pub mod sorting;
pub mod text;
pub mod wording;

pub use diagnosis::{MOST_UNATTRIBUTED_BYTES, diagnose};
pub use format::*;
pub use merge::merge;
