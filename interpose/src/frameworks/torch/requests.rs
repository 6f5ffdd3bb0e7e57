//! What the thread's next block is asked for: a new tensor of some shape, or more room for an existing one.

use core::cell::Cell;

use gpualloc_account::{Key, Shape};
use gpualloc_stats::layout::MAX_DIMENSIONS;

use crate::arch::per_thread;
use crate::call::{Call, Returned};
use crate::cuda::linear;
use crate::process;
use crate::stack::native;

#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum Purpose {
    /// No tensor is being made, so a library or a bare storage has asked the allocator directly.
    Unknown = 0,
    Tensor,
    Resize,
}

struct Request {
    purpose: Cell<Purpose>,
    /// For a tensor in host memory, the stack pointer and the return address of the call that makes it.
    on_host: Cell<(usize, usize)>,
    dtype: Cell<u8>,
    dimensions: Cell<usize>,
    extents: [Cell<u64>; MAX_DIMENSIONS],
}

per_thread! {
    fn torch_request() -> Request;
}

/// `at::detail::empty_generic`.
pub fn empty(call: &Call) {
    // SAFETY: the function's name spells out its arguments.
    unsafe {
        let [sizes, dimensions, _allocator, keys, dtype] = call.0.arguments_beside_result();
        note_tensor(call, sizes as *const u64, dimensions as usize, keys, dtype as u8);
    }
}

/// `at::detail::empty_strided_generic`.
pub fn empty_strided(call: &Call) {
    // SAFETY: the function's name spells out its arguments.
    unsafe {
        let [sizes, dimensions, _strides, _count, _allocator, keys, dtype] = call.0.arguments_beside_result();
        note_tensor(call, sizes as *const u64, dimensions as usize, keys, dtype as u8);
    }
}

/// # Safety
/// `sizes` must have that many.
#[inline(always)]
unsafe fn note_tensor(call: &Call, sizes: *const u64, dimensions: usize, keys: u64, dtype: u8) {
    /// In a `DispatchKeySet`.
    const CUDA: u64 = 1 << 1;
    let (request, mut is_wanted) = (torch_request(), keys & CUDA != 0);
    request.on_host.set(if is_wanted { (0, 0) } else { (call.0.stack_pointer(), call.return_address()) });
    for index in 0..dimensions {
        // SAFETY: the caller's promise.
        let extent = unsafe { *sizes.add(index) };
        request.extents.get(index).inspect(|slot| slot.set(extent));
        // An empty tensor takes no block.
        is_wanted &= extent != 0;
    }
    request.purpose.set(if is_wanted { Purpose::Tensor } else { Purpose::Unknown });
    request.dtype.set(dtype);
    request.dimensions.set(dimensions);
}

/// `at::native::resize_bytes_cuda(storage, bytes)`.
pub fn resize(call: &Call) {
    torch_request().purpose.set(if call.argument::<u64>(1) == 0 { Purpose::Unknown } else { Purpose::Resize });
}

pub fn is_for_no_tensor() -> bool {
    torch_request().purpose.get() == Purpose::Unknown
}

/// Gives the purpose and forgets it, since each request is for one block.
pub fn take() -> Purpose {
    torch_request().purpose.replace(Purpose::Unknown)
}

/// Of the last request for a tensor.
pub fn shape() -> Option<Shape> {
    let request = torch_request();
    let dimensions = Some(request.dimensions.get()).filter(|&count| count <= MAX_DIMENSIONS)?;
    Some(Shape {
        dtype: super::dtypes::describe(request.dtype.get())?.0,
        dimensions,
        extents: request.extents.each_ref().map(Cell::get),
    })
}

/// `cuMemHostAlloc(*pointer, bytes, flags)`. PyTorch rounds pinned memory up to a power of two, and only the tensor's
/// shape tells by how much.
pub fn pin(call: &Call) -> Returned {
    let (returned, (stack_pointer, return_address)) = (linear::alloc_host::<u64>(call), torch_request().on_host.get());
    if returned.succeeded() && stack_pointer > call.address() {
        process::update(|tracker| {
            // The last request may be long over, and have nothing to do with this block.
            let frame = native::first_frame_from(call, stack_pointer);
            let is_running = frame
                .is_some_and(|frame| (frame.stack_pointer, frame.return_address) == (stack_pointer, return_address));
            // SAFETY: the call has succeeded, and so has written it.
            let (address, shape) = (unsafe { call.pointee(0) }, shape().filter(|_| is_running));
            if let Some((address, shape)) = address.zip(shape) {
                tracker.set_shape(Key::address(address), shape);
            }
            Some(())
        });
    }
    returned
}
