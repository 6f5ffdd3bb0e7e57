//! Starts a program under the tracker, and stands in for it toward whoever started gpualloc.

mod environment;
mod executable;
mod pattern;
mod signals;
mod supervise;
pub mod witness;

pub use environment::{Tracking, command};
pub use executable::Executable;
pub use pattern::Pattern;
pub use supervise::{Event, Program, end_as};
