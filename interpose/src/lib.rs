//! The library that `gpualloc run` preloads. It lives inside other people's week-long jobs, and only observes:
//! `docs/architecture.md` has its rules.
//!
//! A call comes in through [`entry`], is understood in [`cuda`] or [`frameworks`], and goes as an event through
//! [`process`] to the counting, which is a crate of its own.

// Without the standard library it needs nothing but libc, and adds nothing to a program's start.
#![no_std]
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing))]

extern crate alloc;
#[cfg(not(panic = "abort"))]
extern crate std;

mod arch;
mod call;
mod cuda;
mod driver;
mod entry;
mod errno;
mod foreign;
mod frameworks;
mod keepers;
mod loader;
mod malloc;
mod process;
mod stack;

#[link(name = "c")]
#[link(name = "dl")]
#[link(name = "pthread")]
unsafe extern "C" {}

/// The lints above keep this out of reach.
#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: it has no precondition.
    unsafe { libc::abort() }
}
