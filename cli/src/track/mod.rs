//! Runs a program under the tracker, and turns what it counted into a report.

pub mod job;
pub mod launch;
