//! x86-64, by the System V convention.

pub mod entry;
pub mod unwind;

use core::ffi::CStr;

/// The version that every glibc for this processor has of its oldest functions.
pub const FIRST_GLIBC_VERSION: &CStr = c"GLIBC_2.2.5";

/// The address of `_r_debug`, where the loader tells debuggers what it has loaded.
pub fn loader_debug_record() -> usize {
    let address;
    // SAFETY: it loads one address. The reference is weak, so that the library need not name the loader as a
    // dependency.
    unsafe {
        core::arch::asm!(
            ".weak _r_debug",
            "mov {}, qword ptr [rip + _r_debug@GOTPCREL]",
            out(reg) address,
            options(nostack, pure, nomem, preserves_flags),
        );
    }
    address
}

/// Starts to bring this address into the processor's cache. Any address is allowed.
#[inline(always)]
pub fn prefetch(address: usize) {
    // SAFETY: it never faults, and every x86-64 processor has it.
    unsafe { core::arch::x86_64::_mm_prefetch::<{ core::arch::x86_64::_MM_HINT_T0 }>(address as *const i8) }
}

/// The initial-exec way to a thread-local symbol.
macro_rules! thread_local_address {
    ($symbol:expr, $address:ident) => {
        core::arch::asm!(
            concat!("mov {0}, qword ptr [rip + ", $symbol, "@GOTTPOFF]"),
            "add {0}, qword ptr fs:[0]",
            out(reg) $address,
            options(nostack, pure, nomem),
        )
    };
}

pub(crate) use thread_local_address;
