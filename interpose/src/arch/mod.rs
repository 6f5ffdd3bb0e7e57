//! All that depends on the processor. Each has a folder that offers the same names.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod cursor;
mod thread_local;
mod unwind_table;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
use aarch64 as processor;
#[cfg(target_arch = "x86_64")]
use x86_64 as processor;

pub use cursor::Cursor;
pub use processor::entry::{Registers, numbered_stub};
pub(crate) use processor::entry::{define_dlsym, define_enter, define_numbered_stubs, stub};
pub(crate) use processor::thread_local_address;
pub use processor::unwind::{RULE_BITS, Rule};
pub use processor::{FIRST_GLIBC_VERSION, loader_debug_record, prefetch};
pub(crate) use thread_local::per_thread;

/// How a call ends: with a jump to `jump`, as if the caller had called that, or if `jump` is 0 by returning `value`.
#[repr(C)]
pub struct Outcome {
    pub value: u64,
    pub jump: usize,
}
