//! Virtual memory management. Memory that another process made has no record here, so it is never counted.

use alloc::vec::Vec;

use gpualloc_account::{Arena, Block, References, Tracker};
use gpualloc_model::Layer;
use gpualloc_stats::write::Lock;

use super::{Location, is_freed};
use crate::call::{Call, Returned};
use crate::process::{self, PerProcess};

static REFERENCES: PerProcess<Lock<References>> = PerProcess::new();

/// The start of `CUmemAllocationProp`.
#[repr(C)]
struct Properties {
    _types: [u32; 2],
    location: Location,
}

/// `cuMemCreate(*handle, bytes, *properties, …)`, which needs no context.
pub fn create(call: &Call) -> Returned {
    let returned = call.forward();
    let bytes = call.argument::<u64>(1);
    // SAFETY: the driver has read them.
    let booking = || unsafe { call.pointee::<Properties>(2) }?.location.booking(Layer::Driver);
    if returned.succeeded() {
        process::count(|tracker| {
            // SAFETY: the call has succeeded, and so has written it.
            let handle = unsafe { call.pointee(0) }?;
            let block = tracker.charge(call, bytes, booking()?)?;
            REFERENCES.of(tracker)?.lock().create(handle, block)
        });
    } else if returned.out_of_memory() {
        process::count(|tracker| tracker.refused(call, bytes, booking()?));
    }
    returned
}

/// `cuMemRetainAllocationHandle(*handle, address)`.
pub fn retain(call: &Call) -> Returned {
    on_success(call, |tracker| {
        // SAFETY: the call has succeeded, and so has written it.
        let handle = unsafe { call.pointee(0) }?;
        REFERENCES.of(tracker)?.lock().retain(handle, call.argument::<u64>(1))
    })
}

/// `cuMemMap(address, bytes, offset, handle, …)`.
pub fn map(call: &Call) -> Returned {
    let [address, bytes, handle] = [0, 1, 3].map(|index| call.argument::<u64>(index));
    on_success(call, |tracker| REFERENCES.of(tracker)?.lock().map(address, bytes, handle))
}

/// Says that what is mapped within this range belongs to a pool's arena.
pub fn set_arena(tracker: &Tracker, address: u64, bytes: u64, arena: Arena) -> Option<()> {
    REFERENCES.of(tracker).map(|references| references.lock().set_arena(address, bytes, arena))
}

pub fn mappings(tracker: &Tracker) -> Option<Vec<(u64, u64, Block)>> {
    REFERENCES.of(tracker)?.lock().mappings()
}

fn on_success(call: &Call, count: impl FnOnce(&Tracker) -> Option<()>) -> Returned {
    let returned = call.forward();
    if returned.succeeded() {
        process::update(count);
    }
    returned
}

// Like a pointer's record, a handle or a mapping is taken out before the call that ends it.

pub fn release(call: &Call) -> Returned {
    let handle = call.argument::<u64>(0);
    let taken = process::update(|tracker| Some(REFERENCES.of(tracker)?.lock().take_handle(handle))).flatten();
    let returned = call.forward();
    if let Some(allocation) = taken {
        process::update(|tracker| match is_freed(returned) {
            true => drop_reference(tracker, allocation),
            false => REFERENCES.of(tracker)?.lock().put_handle(handle, allocation),
        });
    }
    returned
}

/// One call can unmap many mappings.
pub fn unmap(call: &Call) -> Returned {
    let [address, bytes] = [0, 1].map(|index| call.argument::<u64>(index));
    let taken = process::update(|tracker| REFERENCES.of(tracker)?.lock().take_mappings(address, bytes));
    let returned = call.forward();
    process::update(|tracker| {
        taken.into_iter().flatten().try_for_each(|mapping| match is_freed(returned) {
            true => drop_reference(tracker, mapping.allocation),
            false => REFERENCES.of(tracker)?.lock().put_mapping(mapping),
        })
    });
    returned
}

fn drop_reference(tracker: &Tracker, allocation: u64) -> Option<()> {
    let last = REFERENCES.of(tracker)?.lock().drop_reference(allocation);
    last.map_or(Some(()), |block| tracker.freed(block))
}
