//! Where the thread's own stack is.

use core::cell::Cell;
use core::mem::MaybeUninit;
use core::ptr;

use gpualloc_stats::system_call::retry;
use rustix::io::Errno;
use rustix::mm::{Advice, madvise};

use crate::arch::per_thread;
use crate::foreign;

#[derive(Clone, Copy)]
struct Bounds {
    /// How far down it may grow. For a main thread with no limit on its stack, this reaches down to the heap, where
    /// coroutines have their stacks.
    limit: usize,
    /// All is known to be mapped from here to the top.
    mapped_from: usize,
    /// 0 until it is first needed.
    top: usize,
}

per_thread! {
    fn stack_bounds() -> Cell<Bounds>;
}

/// The top of the thread's stack, if `address` is on that stack.
#[inline(always)]
pub fn top_above(address: usize) -> Option<usize> {
    let Bounds { mapped_from, top, .. } = stack_bounds().get();
    if (mapped_from..top).contains(&address) { Some(top) } else { extend_to(address) }
}

#[cold]
fn extend_to(address: usize) -> Option<usize> {
    if stack_bounds().get().top == 0 {
        stack_bounds().set(match retry(find) {
            Ok(bounds) => bounds,
            // These errors are temporary, so the next call asks again.
            Err(Errno::NOMEM | Errno::MFILE | Errno::NFILE) => return None,
            Err(_) => Bounds { limit: 1, mapped_from: 1, top: 1 },
        });
    }
    let bounds = Some(stack_bounds().get()).filter(|bounds| (bounds.limit..bounds.top).contains(&address))?;
    let page = foreign::page_start(address);
    // SAFETY: on a stack it does nothing but fail if part of the range is not mapped.
    match unsafe { madvise(page as *mut _, bounds.top - page, Advice::Normal) } {
        Ok(()) => {}
        Err(Errno::NOMEM) => return None,
        Err(_) => foreign::probe(page, bounds.top - page).ok()?,
    }
    stack_bounds().set(Bounds { mapped_from: page, ..bounds });
    Some(bounds.top)
}

fn find() -> Result<Bounds, Errno> {
    let (mut attributes, mut bottom, mut bytes) = (MaybeUninit::uninit(), ptr::null_mut(), 0);
    // SAFETY: the attributes are used only after they were written.
    unsafe {
        if let error @ 1.. = libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) {
            return Err(Errno::from_raw_os_error(error));
        }
        libc::pthread_attr_getstack(attributes.as_ptr(), &mut bottom, &mut bytes);
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
    }
    let top = bottom as usize + bytes;
    Some(Bounds { limit: bottom as usize, mapped_from: top, top }).filter(|_| bytes != 0).ok_or(Errno::INVAL)
}
