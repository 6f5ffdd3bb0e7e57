//! Everything that is made from a report for people or other tools.

pub mod diff;
#[cfg(test)]
mod extreme_numbers;
pub mod html;
pub mod perfetto;
pub mod summary;
