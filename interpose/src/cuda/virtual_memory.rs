//! Virtual memory management. Memory that another process made has no record here, so it is never counted.

use super::Location;
use crate::account::{self, Layer, Tracker};
use crate::call::{Call, Returned};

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
    let place = || unsafe { call.pointee::<Properties>(2) }?.location.place(Layer::Driver);
    if returned.succeeded() {
        account::count(|tracker| {
            // SAFETY: the call has succeeded, and so has written it.
            let handle = unsafe { call.pointee(0) }?;
            let block = tracker.charge(call, bytes, place()?)?;
            tracker.process.virtual_memory.lock().create(handle, block)
        });
    } else if returned.out_of_memory() {
        account::count(|tracker| tracker.refused(call, bytes, place()?));
    }
    returned
}

/// `cuMemRetainAllocationHandle(*handle, address)`.
pub fn retain(call: &Call) -> Returned {
    on_success(call, |tracker| {
        // SAFETY: the call has succeeded, and so has written it.
        let handle = unsafe { call.pointee(0) }?;
        tracker.process.virtual_memory.lock().retain(handle, call.argument::<u64>(1))
    })
}

/// `cuMemMap(address, bytes, offset, handle, …)`.
pub fn map(call: &Call) -> Returned {
    let [address, bytes, handle] = [0, 1, 3].map(|index| call.argument::<u64>(index));
    on_success(call, |tracker| tracker.process.virtual_memory.lock().map(address, bytes, handle))
}

fn on_success(call: &Call, count: impl FnOnce(&Tracker) -> Option<()>) -> Returned {
    let returned = call.forward();
    if returned.succeeded() {
        account::update(count);
    }
    returned
}

// Like a pointer's record, a handle or a mapping is taken out before the call that ends it.

pub fn release(call: &Call) -> Returned {
    let handle = call.argument::<u64>(0);
    let taken = account::update(|tracker| Some(tracker.process.virtual_memory.lock().take_handle(handle))).flatten();
    let returned = call.forward();
    if let Some(allocation) = taken {
        account::update(|tracker| match returned.succeeded() {
            true => drop_reference(tracker, allocation),
            false => tracker.process.virtual_memory.lock().put_handle(handle, allocation),
        });
    }
    returned
}

/// One call can unmap many mappings.
pub fn unmap(call: &Call) -> Returned {
    let [address, bytes] = [0, 1].map(|index| call.argument::<u64>(index));
    let taken = account::update(|tracker| tracker.process.virtual_memory.lock().take_mappings(address, bytes));
    let returned = call.forward();
    account::update(|tracker| {
        taken.into_iter().flatten().try_for_each(|mapping| match returned.succeeded() {
            true => drop_reference(tracker, mapping.allocation),
            false => tracker.process.virtual_memory.lock().put_mapping(mapping),
        })
    });
    returned
}

fn drop_reference(tracker: &Tracker, allocation: u64) -> Option<()> {
    let last = tracker.process.virtual_memory.lock().drop_reference(allocation);
    last.map_or(Some(()), |block| tracker.freed(block))
}
