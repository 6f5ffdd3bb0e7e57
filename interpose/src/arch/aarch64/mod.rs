//! aarch64, by its procedure call standard.

pub mod entry;
pub mod unwind;

use core::ffi::CStr;

/// The version that every glibc for this processor has of its oldest functions.
pub const FIRST_GLIBC_VERSION: &CStr = c"GLIBC_2.17";

/// The address of `_r_debug`, where the loader tells debuggers what it has loaded.
pub fn loader_debug_record() -> usize {
    let address;
    // SAFETY: it loads one address. The reference is weak, so that the library need not name the loader as a
    // dependency.
    unsafe {
        core::arch::asm!(
            ".weak _r_debug",
            "adrp {0}, :got:_r_debug",
            "ldr {0}, [{0}, :got_lo12:_r_debug]",
            out(reg) address,
            options(nostack, pure, nomem, preserves_flags),
        );
    }
    address
}

/// Starts to bring this address into the processor's cache. Any address is allowed.
#[inline(always)]
pub fn prefetch(address: usize) {
    // SAFETY: it never faults.
    unsafe { core::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags)) }
}

/// The initial-exec way to a thread-local symbol.
macro_rules! thread_local_address {
    ($symbol:expr, $address:ident) => {
        core::arch::asm!(
            concat!("adrp {0}, :gottprel:", $symbol),
            concat!("ldr {0}, [{0}, :gottprel_lo12:", $symbol, "]"),
            "mrs {1}, tpidr_el0",
            "add {0}, {0}, {1}",
            out(reg) $address,
            out(reg) _,
            options(nostack, pure, nomem, preserves_flags),
        )
    };
}

pub(crate) use thread_local_address;

// Rust's prebuilt code for this processor names the standard library's exception handler, which this library does
// without. This one lets every exception pass: 8 is `_URC_CONTINUE_UNWIND`.
#[cfg(panic = "abort")]
core::arch::global_asm!(
    ".globl rust_eh_personality",
    ".hidden rust_eh_personality",
    "rust_eh_personality:",
    "bti c",
    "mov w0, 8",
    "ret",
);
