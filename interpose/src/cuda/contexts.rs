//! Contexts, whose end frees their plain, managed, pinned and array memory.

use crate::account::{self, Tracker};
use crate::call::{Call, Returned};
use crate::driver::{self, Ordinal};

/// `cuCtxCreate(*context, …, device)`.
pub fn create<const DEVICE: usize>(call: &Call) -> Returned {
    let returned = call.forward();
    if returned.succeeded() {
        let device = Ordinal(call.argument::<u32>(DEVICE) as u32);
        // SAFETY: the call has succeeded, and so has written it.
        account::count(|tracker| tracker.context_made(device, unsafe { call.pointee(0) }));
    }
    returned
}

/// `cuDevicePrimaryCtxRetain(*context, device)`.
pub fn retain_primary(call: &Call) -> Returned {
    let returned = call.forward();
    if returned.succeeded() {
        account::count(|tracker| tracker.context_made(Ordinal(call.argument::<u32>(1) as u32), None));
    }
    returned
}

pub fn attach(call: &Call) -> Returned {
    // SAFETY: the call has succeeded, and so has written it.
    end(call, |tracker| tracker.context_attached(unsafe { call.pointee(0) }?))
}

pub fn detach(call: &Call) -> Returned {
    end_created(call, false)
}

pub fn destroy(call: &Call) -> Returned {
    end_created(call, true)
}

fn end_created(call: &Call, whatever_uses: bool) -> Returned {
    // Looked up first, because another thread's new context can be given the same handle.
    let created = account::update(|tracker| Some(tracker.created_context(call.argument::<u64>(0)))).flatten();
    end(call, |tracker| match created {
        Some(context) => tracker.context_dropped(context, whatever_uses),
        None => end_inactive_primaries(tracker),
    })
}

pub fn reset_primary(call: &Call) -> Returned {
    end(call, |tracker| tracker.primary_ended(Ordinal(call.argument::<u32>(0) as u32)))
}

/// The runtime can retain a primary context unseen, so the driver is asked whether this release was the last. A green
/// context holds one too, and does not say whose.
pub fn release_primary(call: &Call) -> Returned {
    end(call, end_inactive_primaries)
}

fn end_inactive_primaries(tracker: &Tracker) -> Option<()> {
    let mut ended = tracker.process.ordinals().filter(|&device| driver::primary_is_active(device) == Some(false));
    ended.try_for_each(|device| tracker.primary_ended(device))
}

fn end(call: &Call, count: impl FnOnce(&Tracker) -> Option<()>) -> Returned {
    let process = account::update(|tracker| Some(tracker.process));
    let _ending = process.map(|process| process.contexts.ending());
    let returned = call.forward();
    if returned.succeeded() {
        account::update(count);
    }
    returned
}
