//! Changes the address that one library has for an imported function.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Relaxed, Release};

use gpualloc_stats::system_call::retry;
use rustix::mm::{MprotectFlags, mprotect};

use super::{Image, Library};
use crate::foreign::page_start;

/// Puts `new` in a slot from [`import_slots`](super::dynamic::Tables::import_slots), if it holds `old` or is not bound
/// yet.
///
/// # Safety
/// The caller must hold the loader's lock, and `new` must do what `old` does.
pub unsafe fn replace(library: &Library, slot: usize, old: usize, new: usize) -> Option<()> {
    let image = Image::around(library, slot).filter(|_| slot.is_multiple_of(align_of::<usize>()))?;
    // SAFETY: it is an aligned word of the library.
    let word = unsafe { AtomicUsize::from_ptr(slot as *mut usize) };
    let found = word.load(Relaxed);
    // Until it is bound, it leads to a stub in the library itself.
    if found != old && !image.contains(found) {
        return None;
    }

    let mut sealed = image.ranges(libc::PT_GNU_RELRO).map(|range| page_start(range.start)..page_start(range.end));
    let is_sealed = sealed.any(|pages| pages.contains(&slot));
    let page = page_start(slot);
    // SAFETY: the page holds the library's data, and is left as the loader made it.
    let protect = |flags| retry(|| unsafe { mprotect(page as *mut _, slot + 1 - page, flags) }).ok();
    if is_sealed {
        protect(MprotectFlags::READ | MprotectFlags::WRITE)?;
    }
    // A thread that finds the stub must also find its route.
    word.store(new, Release);
    if is_sealed { protect(MprotectFlags::READ) } else { Some(()) }
}
