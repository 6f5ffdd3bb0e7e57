//! Stream-ordered allocation. The requested bytes are counted; what a pool keeps beyond them only NVML sees.

use gpualloc_account::{Key, Place};
use gpualloc_model::Layer;

use super::allocate;
use crate::call::{Call, Returned};
use crate::driver::{self, Residence};

/// `cuMemAllocAsync(*pointer, bytes, stream)` and `cuMemAllocFromPoolAsync(*pointer, bytes, pool, stream)`.
pub fn alloc<const STREAM: usize, const PER_THREAD: bool>(call: &Call) -> Returned {
    let bytes = call.argument::<u64>(1);
    // SAFETY: the call has succeeded, and so has written it.
    let made = || Some((Key::address(unsafe { call.pointee(0) }?), bytes));
    allocate(call, || bytes, made, |_, key| place(key, call.argument::<u64>(STREAM), PER_THREAD))
}

/// The memory is where its pool is, which need not be the current context's device, and it outlives that context.
fn place(key: Option<Key>, stream: u64, per_thread: bool) -> Option<Place> {
    let current = |layer| Some(Place::on(driver::current_device()?, layer));
    if driver::is_capturing(stream, per_thread) {
        return current(Layer::Graph);
    }
    match key.and_then(|key| driver::residence(key.as_address())) {
        Some(Residence::Device(device)) => Some(Place::on(device, Layer::Driver)),
        Some(Residence::Managed(Some(device))) => Some(Place::on(device, Layer::Managed)),
        Some(Residence::Managed(None)) => current(Layer::Managed),
        Some(Residence::Host) => Some(Place::PINNED),
        None => current(Layer::Driver),
    }
}
