//! Walks the native stack. It reads nothing outside the thread's own stack, so a wrong rule cannot fault.

use core::mem::MaybeUninit;
use core::ptr;

use super::rules::{self, Base};
use crate::call::Call;
use crate::thread::Thread;

/// A runtime takes about ten frames to reach the driver.
const MAX_PLUMBING_FRAMES: usize = 32;

/// Gives up to `depth` return addresses, from the first that is not in CUDA's own libraries, ours or libc.
#[inline(always)]
pub fn walk(call: &Call, thread: &Thread, depth: usize, use_cache: bool, mut each: impl FnMut(usize)) {
    let (mut address, mut sp, mut fp) = (call.return_address, call.stack_pointer(), call.frame_pointer);
    let (mut given, mut skipped) = (0, 0);
    let (bottom, top) = bounds(thread);
    // On a coroutine's or a signal handler's stack, only the first frame is safe to read.
    let top = if sp < bottom { 0 } else { top };
    while address != 0 {
        let rule = if use_cache { rules::cached(address) } else { rules::find(address) };
        if given == 0 && rule.is_plumbing() && skipped < MAX_PLUMBING_FRAMES {
            skipped += 1;
        } else {
            each(address);
            given += 1;
            if given == depth {
                return;
            }
        }
        let caller_sp = match rule.base() {
            Some(Base::StackPointer) => sp.wrapping_add(rule.frame_bytes()),
            Some(Base::FramePointer) => fp.wrapping_add(rule.frame_bytes()),
            None => return,
        };
        let saved_fp = rule.saved_frame_pointer();
        if caller_sp > top || caller_sp < sp + saved_fp.max(8) {
            return;
        }
        // SAFETY: both words lie between this frame's stack pointer and the top of the stack.
        unsafe {
            address = ptr::read_unaligned((caller_sp - 8) as *const usize);
            if saved_fp != 0 {
                fp = ptr::read_unaligned((caller_sp - saved_fp) as *const usize);
            }
        }
        sp = caller_sp;
    }
}

#[inline(always)]
fn bounds(thread: &Thread) -> (usize, usize) {
    if thread.stack.get().1 == 0 {
        thread.stack.set(find_bounds().unwrap_or((1, 1)));
    }
    thread.stack.get()
}

#[cold]
fn find_bounds() -> Option<(usize, usize)> {
    let (mut attributes, mut bottom, mut bytes) = (MaybeUninit::uninit(), ptr::null_mut(), 0);
    // SAFETY: the attributes are used only after they were written.
    unsafe {
        (libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0).then_some(())?;
        libc::pthread_attr_getstack(attributes.as_ptr(), &mut bottom, &mut bytes);
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
    }
    Some((bottom as usize, bottom as usize + bytes)).filter(|_| bytes != 0)
}
