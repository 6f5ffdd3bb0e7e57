//! What gpualloc asks of the operating system that has nothing to do with GPUs.

pub mod arch;
mod destination;
pub mod folders;
pub mod pids;
pub mod protected;
pub mod simulation;
pub mod terminal;
pub mod users;

pub use destination::Destination;
