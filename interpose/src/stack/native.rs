//! Walks the native stack. It reads nothing outside the thread's own stack, so a wrong rule cannot fault.

use super::{bounds, rules};
use crate::arch::{Cursor, Rule};
use crate::call::Call;
use crate::loader;

/// A runtime takes about ten frames to reach the driver.
const MAX_SKIPPED_FRAMES: usize = 32;

/// Gives up to `depth` return addresses, from the first that is not in CUDA's own libraries, ours or libc.
#[inline(always)]
pub fn walk(call: &Call, depth: usize, use_cache: bool, mut each: impl FnMut(usize)) {
    let (mut given, mut skipped) = (0, 0);
    walk_until(call, use_cache, |frame, rule| {
        if given == 0 && rule.is_marked() && skipped < MAX_SKIPPED_FRAMES {
            skipped += 1;
        } else {
            each(frame.return_address);
            given += 1;
        }
        given == depth
    });
}

/// The innermost caller whose frame starts at `address` or further out. None if the walk ends before it.
pub fn first_frame_from(call: &Call, address: usize) -> Option<Cursor> {
    walk_until(call, loader::epoch().is_some(), |frame, _| frame.stack_pointer >= address)
}

#[inline(always)]
fn walk_until(call: &Call, use_cache: bool, mut is_last: impl FnMut(&Cursor, Rule) -> bool) -> Option<Cursor> {
    let mut frame = Cursor::at_caller(&call.0);
    // On a coroutine's or a signal handler's stack, only the first frame is safe to read.
    let top = bounds::top_above(frame.stack_pointer).unwrap_or(0);
    while frame.return_address != 0 {
        let rule = if use_cache { rules::cached(frame.return_address) } else { rules::find(frame.return_address) };
        if is_last(&frame, rule) {
            return Some(frame);
        }
        // SAFETY: the stack is mapped up to its top.
        unsafe { frame.step(rule, top) }?;
    }
    None
}
