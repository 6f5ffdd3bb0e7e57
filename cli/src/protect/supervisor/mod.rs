//! Has the kernel stop chosen system calls of the program and ask gpualloc what to do with them (`seccomp_unotify`).
//!
//! Standing in front of the C library would not do. Go makes its calls itself, and so does the Rust in `safetensors`.

mod call;
mod filter;
mod listener;

pub use call::{Call, Reply};
pub use filter::{Filter, Trap};
pub use listener::{Handover, is_supported};
