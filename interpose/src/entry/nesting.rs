//! Makes a call count once, though it passes several hooks: an interposer behind this one calls the driver too.
//!
//! A flag would stay set if a `longjmp` or an exception left the outer call, and nothing after it would count. So the
//! thread keeps where that call lies on its stack, and a later call looks whether it is still there.

use core::cell::Cell;

use gpualloc_stats::layout::Note;

use super::dispatch::enter;
use crate::arch::{Registers, per_thread};
use crate::call::{Call, Returned};
use crate::stack::native;
use crate::{errno, foreign, process};

/// The outermost call's address and tag, or zeros.
type Outermost = Cell<(usize, usize)>;

per_thread! {
    /// In the driver, and in a pool.
    fn outermost() -> (Outermost, Outermost);
}

#[inline(always)]
pub fn in_driver(call: &Call, handler: impl FnOnce(&Call) -> Returned) -> Returned {
    once(&outermost().0, call, handler)
}

#[inline(always)]
pub fn in_allocator(call: &Call, handler: impl FnOnce(&Call) -> Returned) -> Returned {
    once(&outermost().1, call, handler)
}

#[inline(always)]
fn once(outermost: &Outermost, call: &Call, handler: impl FnOnce(&Call) -> Returned) -> Returned {
    if outermost.get().0 != 0 && errno::keeping(|| is_nested(call, outermost.get())) {
        return call.forward();
    }
    outermost.set((call.address(), call.0.tag));
    let returned = handler(call);
    outermost.set((0, 0));
    returned
}

/// Nobody knows what a call did that never returned, so unless the outer one is surely there, something is missed.
#[inline(never)]
fn is_nested(call: &Call, (address, tag): (usize, usize)) -> bool {
    /// `enter` is shorter than this.
    const ENTER_BYTES: usize = 128;
    let tag_at = address + core::mem::offset_of!(Registers, tag);
    let nested = match native::first_frame_from(call, address) {
        Some(frame) => {
            let in_enter = frame.return_address.wrapping_sub(enter as *const () as usize) < ENTER_BYTES;
            // SAFETY: a frame of `enter` starts with its registers.
            if frame.stack_pointer == address && in_enter && unsafe { *(tag_at as *const usize) } == tag {
                return true;
            }
            false
        }
        None => foreign::read(tag_at) == Some(tag),
    };
    process::note(Note::Missed, None);
    nested
}

/// At exit, for a thread that has made no call since it left one.
pub fn note_unfinished() {
    if outermost().0.get().0 != 0 {
        process::note(Note::Missed, None);
    }
}
