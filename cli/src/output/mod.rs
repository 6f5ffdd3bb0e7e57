//! Everything that is made from a report for people or other tools, and where it is written.

mod destination;
pub mod diff;
#[cfg(test)]
mod extremes;
mod findings;
pub mod html;
pub mod perfetto;
pub mod sheet;
mod style;
pub mod summary;
pub mod wording;

pub use destination::Destination;
pub use style::Style;
