//! What each of CUDA's functions means for the count. Only a call that succeeds changes it.

pub mod arrays;
pub mod contexts;
pub mod graphs;
pub mod linear;
mod owners;
pub mod pools;
pub mod runtime;
pub mod virtual_memory;

use gpualloc_account::{Booking, Key, Ordinal, Tracker};
use gpualloc_model::Layer;

use crate::call::{Call, Returned};
use crate::process;

/// Forwards a call that allocates, and counts its success or its lack of memory.
///
/// `booking` says where the memory is. It gets the block's key, which `made` gives with its size, or None on failure.
#[inline(always)]
fn allocate(
    call: &Call,
    requested_bytes: impl FnOnce() -> u64,
    made: impl FnOnce() -> Option<(Key, u64)>,
    booking: impl FnOnce(&Tracker, Option<Key>) -> Option<Booking>,
) -> Returned {
    count_allocation(call, call.forward(), requested_bytes, made, booking)
}

/// The same for a call that has returned.
#[inline(always)]
fn count_allocation(
    call: &Call,
    returned: Returned,
    requested_bytes: impl FnOnce() -> u64,
    made: impl FnOnce() -> Option<(Key, u64)>,
    booking: impl FnOnce(&Tracker, Option<Key>) -> Option<Booking>,
) -> Returned {
    if returned.succeeded() {
        if let Some((key, bytes)) = made().filter(|(key, _)| !key.is_null()) {
            process::count(
                #[inline(always)]
                |tracker| tracker.allocated(call, key, bytes, booking(tracker, Some(key))?),
            );
        }
    } else if returned.out_of_memory() {
        process::count(|tracker| {
            // With no context there is no device to put it under, and nothing has been missed.
            booking(tracker, None).map_or(Some(()), |booking| tracker.refused(call, requested_bytes(), booking))
        });
    }
    returned
}

/// Forwards a call that frees.
#[inline(always)]
fn free(call: &Call, key: Key) -> Returned {
    // The record goes first, because another thread can be given the address before the call returns. The bytes go
    // last, because the call can wait long for the device.
    let block = process::update(
        #[inline(always)]
        |tracker| Some(tracker.take(key)),
    )
    .flatten();
    let returned = call.forward();
    match block {
        Some(block) => process::update(
            #[inline(always)]
            |tracker| if is_freed(returned) { tracker.freed(block) } else { tracker.keep(key, block) },
        ),
        None if returned.after_shutdown() => process::update(|tracker| tracker.freed_too_late(key)),
        None => None,
    };
    returned
}

/// A static destructor can run after the driver's exit handler. It has done its part, so its block is no leak.
#[inline(always)]
fn is_freed(returned: Returned) -> bool {
    returned.succeeded() || returned.after_shutdown()
}

/// `CUmemLocation`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Location {
    kind: u32,
    id: u32,
}

impl Location {
    /// Memory that no context owns.
    fn booking(self, on_device: Layer) -> Option<Booking> {
        match self.kind {
            1 => Some(Booking::on(Ordinal(self.id), on_device)),
            2..=4 => Some(Booking::PINNED),
            // A locality domain.
            6 => Some(Booking::on(Ordinal(self.id & 0xff), on_device)),
            _ => None,
        }
    }
}
