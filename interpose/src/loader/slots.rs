//! Changes the address that one module has for an imported function.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use rustix::mm::{MprotectFlags, mprotect};

use super::{Image, Module};
use crate::foreign::PAGE_BYTES;

/// Puts `new` in a slot from [`import_slots`](super::dynamic::Tables::import_slots), if it holds `old` or is not bound
/// yet.
///
/// # Safety
/// The caller must hold the loader's lock, and `new` must do what `old` does.
pub unsafe fn replace(module: &Module, slot: usize, old: usize, new: usize) -> Option<()> {
    let image = Image::around(module, slot).filter(|_| slot.is_multiple_of(align_of::<usize>()))?;
    // SAFETY: it is an aligned word of the module.
    let word = unsafe { AtomicUsize::from_ptr(slot as *mut usize) };
    let found = word.load(Relaxed);
    // Until it is bound, it leads to a stub in the module itself.
    (found == old || image.contains(found)).then_some(())?;

    let page_of = |address: usize| address & !(PAGE_BYTES - 1);
    let mut sealed = image.ranges(libc::PT_GNU_RELRO).map(|range| page_of(range.start)..page_of(range.end));
    let is_sealed = sealed.any(|pages| pages.contains(&slot));
    // SAFETY: the page holds the module's data, and is left as the loader made it.
    let protect = |flags| unsafe { mprotect(page_of(slot) as *mut _, PAGE_BYTES, flags) }.ok();
    if is_sealed {
        protect(MprotectFlags::READ | MprotectFlags::WRITE)?;
    }
    word.store(new, Relaxed);
    if is_sealed { protect(MprotectFlags::READ) } else { Some(()) }
}
