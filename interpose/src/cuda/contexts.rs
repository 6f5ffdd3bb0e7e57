//! Contexts, whose end frees their plain, managed, pinned and array memory.

use gpualloc_account::{Ordinal, Tracker};

use super::owners;
use crate::call::{Call, Returned};
use crate::driver;
use crate::process;

/// `cuCtxCreate(*context, …, device)`.
pub fn create<const DEVICE: usize>(call: &Call) -> Returned {
    let returned = call.forward();
    if returned.succeeded() {
        let device = Ordinal(call.argument::<u32>(DEVICE) as u32);
        // SAFETY: the call has succeeded, and so has written it.
        process::count(|tracker| owners::context_made(tracker, device, unsafe { written_handle(call) }));
    }
    returned
}

/// `cuDevicePrimaryCtxRetain(*context, device)`.
pub fn retain_primary(call: &Call) -> Returned {
    let returned = call.forward();
    if returned.succeeded() {
        process::count(|tracker| owners::context_made(tracker, Ordinal(call.argument::<u32>(1) as u32), None));
    }
    returned
}

pub fn attach(call: &Call) -> Returned {
    // SAFETY: the call has succeeded, and so has written it.
    end(call, |tracker| owners::context_attached(tracker, unsafe { written_handle(call) }?))
}

/// # Safety
/// The call must have written a context to its first argument.
unsafe fn written_handle(call: &Call) -> Option<u64> {
    // SAFETY: the caller's promise.
    unsafe { call.pointee(0) }.map(driver::distinct_handle)
}

pub fn detach(call: &Call) -> Returned {
    end_created(call, false)
}

pub fn destroy(call: &Call) -> Returned {
    end_created(call, true)
}

fn end_created(call: &Call, whatever_uses: bool) -> Returned {
    // Looked up first, because another thread's new context can be given the same handle.
    let handle = driver::distinct_handle(call.argument::<u64>(0));
    let created = process::update(|tracker| Some(owners::created_context(tracker, handle))).flatten();
    end(call, |tracker| match created {
        Some(context) => owners::context_dropped(tracker, context, whatever_uses),
        None => end_inactive_primaries(tracker),
    })
}

pub fn reset_primary(call: &Call) -> Returned {
    end(call, |tracker| owners::primary_ended(tracker, Ordinal(call.argument::<u32>(0) as u32)))
}

/// The runtime can retain a primary context unseen, so the driver is asked whether this release was the last. A green
/// context holds one too, and does not say whose.
pub fn release_primary(call: &Call) -> Returned {
    end(call, end_inactive_primaries)
}

fn end_inactive_primaries(tracker: &Tracker) -> Option<()> {
    let mut ended = tracker.process.ordinals().filter(|&device| driver::primary_is_active(device) == Some(false));
    ended.try_for_each(|device| owners::primary_ended(tracker, device))
}

fn end(call: &Call, count: impl FnOnce(&Tracker) -> Option<()>) -> Returned {
    let _ending = process::update(|tracker| Some(tracker.ending()));
    let returned = call.forward();
    if returned.succeeded() {
        process::update(count);
    }
    returned
}
