//! Quantities as people type and read them.

mod duration;
mod need;
mod size;

pub use duration::{parse_duration, parse_interval};
pub use need::Need;
pub use size::Size;
