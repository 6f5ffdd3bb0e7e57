//! Plain, pitched, managed and pinned memory, all of which ends with its context.

use gpualloc_account::Key;
use gpualloc_model::Layer;

use super::allocate;
use super::owners;
use crate::call::{Call, Returned, Width};

/// `cuMemAlloc(*pointer, bytes)`.
pub fn alloc<W: Width>(call: &Call) -> Returned {
    pointer_and_size::<W, W>(call, Layer::Driver)
}

pub fn alloc_managed(call: &Call) -> Returned {
    pointer_and_size::<u64, u64>(call, Layer::Managed)
}

pub fn alloc_host<W: Width>(call: &Call) -> Returned {
    pointer_and_size::<u64, W>(call, Layer::Pinned)
}

#[inline(always)]
fn pointer_and_size<Pointer: Width, Size: Width>(call: &Call, layer: Layer) -> Returned {
    let bytes = call.argument::<Size>(1);
    // SAFETY: the call has succeeded, and so has written it.
    let made = || Some((Key::address(unsafe { call.pointee::<Pointer>(0) }?.into()), bytes));
    allocate(call, || bytes, made, |tracker, _| owners::in_current_context(tracker, layer))
}

/// `cuMemAllocPitch(*pointer, *pitch, width, height, …)`.
pub fn alloc_pitch<W: Width>(call: &Call) -> Returned {
    let rows = |row_bytes: u64| row_bytes.saturating_mul(call.argument::<W>(3));
    // SAFETY: the call has succeeded, and so has written them.
    let made = || unsafe { Some((Key::address(call.pointee::<W>(0)?.into()), rows(call.pointee::<W>(1)?.into()))) };
    allocate(
        call,
        || rows(call.argument::<W>(2)),
        made,
        |tracker, _| owners::in_current_context(tracker, Layer::Driver),
    )
}

/// All the calls that free a pointer take each other's, so they share one table.
pub fn free<W: Width>(call: &Call) -> Returned {
    super::free(call, Key::address(call.argument::<W>(0)))
}

/// `cuIpcGetMemHandle(*handle, pointer)`.
pub fn export(call: &Call) -> Returned {
    let returned = call.forward();
    if returned.succeeded() {
        crate::process::update(|tracker| tracker.exported(call.argument::<u64>(1)));
    }
    returned
}

/// `cuMemHostRegister(pointer, bytes, …)`.
pub fn register(call: &Call) -> Returned {
    let (key, bytes) = (Key::registration(call.argument::<u64>(0)), call.argument::<u64>(1));
    allocate(call, || bytes, || Some((key, bytes)), |tracker, _| owners::in_current_context(tracker, Layer::Pinned))
}

pub fn unregister(call: &Call) -> Returned {
    super::free(call, Key::registration(call.argument::<u64>(0)))
}
