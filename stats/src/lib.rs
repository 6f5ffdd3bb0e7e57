//! The shared memory through which a tracked process tells gpualloc its figures.
//!
//! A job is a folder. Each process keeps one *stats file* there: a file that it maps and counts in, and that can be
//! read at any instant, also after SIGKILL. Nothing here knows CUDA.

#![cfg_attr(not(feature = "read"), no_std)]
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

extern crate alloc;

pub mod job;
pub mod layout;
pub mod rank;
#[cfg(feature = "read")]
pub mod read;
pub mod status;
pub mod system_call;
#[deny(clippy::indexing_slicing)]
pub mod write;
