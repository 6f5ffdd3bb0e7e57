//! Quantities as people type and read them.

mod duration;
mod need;

pub use duration::{parse_duration, parse_interval};
pub use need::Need;
