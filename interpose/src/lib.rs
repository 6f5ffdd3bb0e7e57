//! The library that `gpualloc run` preloads. It lives inside other people's week-long jobs, and only observes:
//! `docs/architecture.md` has its rules.
//!
//! A call enters through [`table`], is handled in [`hooks`] or [`frameworks`], and is counted in [`account`].

// Without the standard library it needs nothing but libc, and adds nothing to a program's start.
#![no_std]
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing))]

extern crate alloc;
#[cfg(not(panic = "abort"))]
extern crate std;

mod account;
mod api;
mod call;
mod driver;
mod frameworks;
mod heap;
mod hooks;
mod lifetime;
mod loader;
mod lookup;
mod map;
mod sanitizer;
mod stack;
mod table;
mod thread;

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
