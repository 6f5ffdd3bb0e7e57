//! Stream-ordered allocation. The requested bytes are counted, and what the pools keep beyond them is read from each
//! pool whenever the program has used it.

use alloc::vec::Vec;

use gpualloc_account::{Booking, Key, Ordinal, Owner, PoolSizes, Tracker, heap};
use gpualloc_model::Layer;
use gpualloc_stats::write::Lock;

use super::allocate;
use crate::call::{Call, Returned};
use crate::driver::{self, Pool, Residence};
use crate::process::{self, PerProcess};

/// Those on a device, as they were last read.
static POOLS: PerProcess<Lock<Vec<(Ordinal, Pool)>>> = PerProcess::new();

/// `cuMemAllocAsync(*pointer, bytes, stream)` and `cuMemAllocFromPoolAsync(*pointer, bytes, pool, stream)`.
pub fn alloc<const STREAM: usize, const PER_THREAD: bool>(call: &Call) -> Returned {
    let bytes = call.argument::<u64>(1);
    // SAFETY: the call has succeeded, and so has written it.
    let made = || Some((Key::address(unsafe { call.pointee(0) }?), bytes));
    allocate(call, || bytes, made, |tracker, key| booking(tracker, key, call.argument::<u64>(STREAM), PER_THREAD))
}

/// `cuMemPoolTrimTo(pool, bytes)` and `cuMemPoolSetAttribute(pool, …)`.
pub fn change(call: &Call) -> Returned {
    let returned = call.forward();
    process::update(|tracker| match returned.succeeded().then(|| driver::pool(call.argument::<u64>(0))).flatten() {
        Some(pool) => replace(tracker, pool.handle, Some(pool)),
        None => Some(()),
    });
    returned
}

/// `cuMemPoolDestroy(pool)`. It is forgotten first, since another thread can be given the same handle.
pub fn destroy(call: &Call) -> Returned {
    process::update(|tracker| replace(tracker, driver::distinct_handle(call.argument::<u64>(0)), None));
    call.forward()
}

/// The memory is where its pool is, which need not be the current context's device, and it outlives that context.
fn booking(tracker: &Tracker, key: Option<Key>, stream: u64, per_thread: bool) -> Option<Booking> {
    let current = |layer| Some(Booking::on(driver::current_device()?, layer));
    if driver::is_capturing(stream, per_thread) {
        return current(Layer::Graph);
    }
    match key.and_then(|key| driver::residence_and_pool(key.as_address())) {
        Some((Residence::Device(device), Some(pool))) => in_pool(tracker, device, pool),
        Some((Residence::Device(device), None)) => Some(Booking::on(device, Layer::Driver)),
        Some((Residence::Managed(Some(device)), _)) => Some(Booking::on(device, Layer::Managed)),
        Some((Residence::Managed(None), _)) => current(Layer::Managed),
        Some((Residence::Host, _)) => Some(Booking::PINNED),
        None => current(Layer::Driver),
    }
}

fn in_pool(tracker: &Tracker, device: Ordinal, pool: Pool) -> Option<Booking> {
    let mut pools = POOLS.of(tracker)?.lock();
    let changed = !pools.contains(&(device, pool));
    if changed {
        pools.retain(|(_, known)| known.handle != pool.handle);
        heap::push(&mut pools, (device, pool))?;
    }
    let (booking, sizes) = (Booking::on(device, Layer::Driver), sizes_on(device, &pools));
    if changed {
        tracker.set_stream_pools(booking, sizes)?;
    }
    // This one has just been read, so all of it is there.
    let sure_bytes = sizes.lasting_bytes.saturating_add(pool.reserved_bytes.saturating_sub(pool.threshold_bytes));
    Some(Booking { owner: Owner::STREAM_POOL, pool_bytes: Some(sure_bytes), ..booking })
}

/// Does nothing for a pool that has not been used.
fn replace(tracker: &Tracker, handle: u64, new: Option<Pool>) -> Option<()> {
    let mut pools = POOLS.of(tracker)?.lock();
    let Some(position) = pools.iter().position(|(_, pool)| pool.handle == handle) else { return Some(()) };
    let (device, _) = pools.swap_remove(position);
    new.map_or(Some(()), |pool| heap::push(&mut pools, (device, pool)))?;
    tracker.set_stream_pools(Booking::on(device, Layer::Driver), sizes_on(device, &pools))
}

fn sizes_on(device: Ordinal, pools: &[(Ordinal, Pool)]) -> PoolSizes {
    pools.iter().filter(|(ordinal, _)| *ordinal == device).fold(PoolSizes::default(), |sum, (_, pool)| PoolSizes {
        reserved_bytes: sum.reserved_bytes.saturating_add(pool.reserved_bytes),
        lasting_bytes: sum.lasting_bytes.saturating_add(pool.reserved_bytes.min(pool.threshold_bytes)),
    })
}
