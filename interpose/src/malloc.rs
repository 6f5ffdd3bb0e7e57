//! The library takes its own memory from the program's allocator.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr;

struct Malloc;

#[global_allocator]
static MALLOC: Malloc = Malloc;

// SAFETY: libc's allocator keeps the contract.
unsafe impl GlobalAlloc for Malloc {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let mut block = ptr::null_mut();
        // SAFETY: the alignment is a power of two, and no less than a pointer's.
        unsafe { libc::posix_memalign(&mut block, layout.align().max(16), layout.size()) };
        block.cast()
    }

    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        // SAFETY: it came from `alloc`.
        unsafe { libc::free(block.cast()) }
    }
}
