//! What the library keeps for each thread.
//!
//! It lies in the static thread-local block, which costs no call to reach, needs no allocation, and lasts through the
//! thread's destructors.

use core::arch::{asm, global_asm};
use core::cell::Cell;

use gpualloc_stats::layout::Id;

use crate::account::{Context, PendingFailure};

/// It starts as zeros.
pub struct Thread {
    pub in_driver: Cell<bool>,
    pub in_framework: Cell<bool>,
    /// It is counting, and may hold a lock.
    pub busy: Cell<bool>,
    /// It holds off forks, or is forking.
    pub past_gate: Cell<bool>,
    /// How many allocations the driver's hooks have seen, including failed ones.
    pub attempts: Cell<u32>,
    /// The lowest and highest address of its stack, once known.
    pub stack: Cell<(usize, usize)>,
    /// Null until it is first needed.
    errno: Cell<*mut libc::c_int>,

    /// The process to which the rest belongs. In a forked child it is the parent.
    pub process: Cell<usize>,
    /// Counts from 1. All threads past the limit have 0.
    pub number: Cell<usize>,
    pub record: Cell<Id>,
    /// The context that was current last: its handle, the version of the list of contexts, and what it is.
    pub context: Cell<(u64, u64, Context)>,
    pub failure: Cell<PendingFailure>,
}

global_asm!(
    ".pushsection .tbss.gpualloc_thread, \"awT\", @nobits",
    ".balign {align}",
    ".globl gpualloc_thread",
    ".hidden gpualloc_thread",
    ".type gpualloc_thread, @object",
    "gpualloc_thread: .zero {size}",
    ".popsection",
    align = const align_of::<Thread>(),
    size = const size_of::<Thread>(),
);

#[inline(always)]
pub fn with<T>(work: impl FnOnce(&Thread) -> T) -> T {
    let thread: *const Thread;
    // SAFETY: this is the initial-exec way to a thread-local, and all zeros is a valid `Thread`.
    work(unsafe {
        asm!(
            "mov {0}, qword ptr [rip + gpualloc_thread@GOTTPOFF]",
            "add {0}, qword ptr fs:[0]",
            out(reg) thread,
            options(nostack, pure, nomem),
        );
        &*thread
    })
}

/// Leaves `errno` as it was.
#[inline(always)]
pub fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the location is this thread's for its whole life.
    unsafe {
        let errno = with(|thread| {
            if thread.errno.get().is_null() {
                thread.errno.set(libc::__errno_location());
            }
            thread.errno.get()
        });
        let saved = *errno;
        let result = work();
        *errno = saved;
        result
    }
}
