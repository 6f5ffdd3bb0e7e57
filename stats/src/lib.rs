//! The shared memory through which a tracked process tells gpualloc its figures.
//!
//! A job is a folder. Each process keeps one *segment* there: a file that it maps and counts in, and that can be
//! read at any instant, also after SIGKILL. Nothing here knows CUDA.

#![no_std]
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

extern crate alloc;
#[cfg(feature = "read")]
extern crate std;

pub mod job;
pub mod layout;
mod pod;
#[cfg(feature = "read")]
pub mod read;
pub mod status;
#[deny(clippy::indexing_slicing)]
pub mod write;
