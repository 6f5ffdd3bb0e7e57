//! Starts a program under the tracker, and stands in for it toward whoever started gpualloc.

mod descriptors;
mod environment;
mod executable;
pub mod fallback;
pub mod signals;
mod supervise;
mod terminal;
pub mod witness;

pub use descriptors::Inherited;
pub use environment::{Recording, Tracking, command};
pub use executable::Executable;
pub use supervise::{Event, Program, end_as, only_wait};
