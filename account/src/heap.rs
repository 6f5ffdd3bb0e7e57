//! Allocation that can fail. Running out of host memory must not abort the program.

use alloc::vec::Vec;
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

pub fn push<T>(list: &mut Vec<T>, item: T) -> Option<()> {
    list.try_reserve(1).ok()?;
    list.push(item);
    Some(())
}

pub fn collect<T>(items: impl IntoIterator<Item = T>) -> Option<Vec<T>> {
    let (mut list, mut items) = (Vec::new(), items.into_iter());
    list.try_reserve_exact(items.size_hint().0).ok()?;
    items.try_for_each(|item| push(&mut list, item))?;
    Some(list)
}

/// Nothing that hooks share is ever freed, since hooks run until the process's last instant.
pub fn leak<T>(value: T) -> Option<&'static T> {
    collect([value])?.leak().first()
}
