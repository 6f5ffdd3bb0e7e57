//! The C functions behind the header and the Python package, which find them with `dlsym`.

use core::ffi::{CStr, c_char, c_int};

use gpualloc_account::{Figure, Tracker};
use gpualloc_model::Layer;

use crate::arch::{Outcome, define_enter};
use crate::call::Call;
use crate::frameworks::{jax, named, steps, torch};
use crate::keepers::Trigger;
use crate::process::{self, settings};

#[repr(C)]
pub struct Peak {
    /// A layer's or a category's. It lasts for ever.
    name: *const c_char,
    /// -1 for a layer that belongs to no device.
    ordinal: i32,
    peak_bytes: u64,
    live_bytes: u64,
}

/// 1 if this process is part of a job.
#[unsafe(no_mangle)]
extern "C" fn gpualloc_v1_tracked() -> c_int {
    settings::get().is_some().into()
}

/// Ends a training step.
#[unsafe(no_mangle)]
extern "C" fn gpualloc_v1_step() {
    jax::poll();
    process::update(steps::ended_by_program);
    process::observe(torch::keepers::step_ended);
    process::observe(|tracker| jax::keepers::search_if_due(tracker, Trigger::Step(tracker.process.steps_ended())));
}

/// Searches for keepers now, which needs the GIL. Gives 1 if a search has run.
#[unsafe(no_mangle)]
extern "C" fn gpualloc_v1_keepers() -> c_int {
    jax::poll();
    let of_torch = process::observe(|tracker| torch::keepers::search_if_due(tracker, Trigger::Request, None));
    let of_jax = process::observe(|tracker| jax::keepers::search_if_due(tracker, Trigger::Request));
    of_torch.or(of_jax).is_some().into()
}

/// The name of one of the layers that are counted in the process, or null past the last: the built-in ones from the
/// innermost, and then the program's own. Also writes whether it is a pool.
#[unsafe(no_mangle)]
extern "C" fn gpualloc_v1_layer(index: usize, is_pool: Option<&mut bool>) -> *const c_char {
    let built_in = Layer::built_in().filter(|layer| *layer != Layer::Nvml).map(|layer| (layer, layer.c_name()));
    let found = built_in.chain(process::current().into_iter().flat_map(|process| process.named_pools())).nth(index);
    if let Some(is_pool) = is_pool {
        *is_pool = found.is_some_and(|(layer, _)| layer.is_pool());
    }
    found.map_or(core::ptr::null(), |(_, name)| name.as_ptr())
}

// `gpualloc_v1_pool_allocated(name, device, address, bytes)`. It is entered as a hook is, to have its caller's stack.
define_enter!(
    #[unsafe(export_name = "gpualloc_v1_pool_allocated")]
    enter_pool_allocated,
    pool_allocated
);

extern "C" fn pool_allocated(call: &mut Call) -> Outcome {
    let [name, device, address, bytes] = [0, 1, 2, 3].map(|index| call.argument::<u64>(index));
    // SAFETY: the caller gives null or a string.
    named::allocated(call, unsafe { text(name as *const c_char) }, device as i32, address, bytes);
    Outcome { value: 0, jump: 0 }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gpualloc_v1_pool_freed(name: *const c_char, _device: c_int, address: usize) {
    // SAFETY: the caller gives null or a string.
    named::freed(unsafe { text(name) }, address as u64);
}

/// # Safety
/// It must be null, or a string that outlives the result.
unsafe fn text<'a>(pointer: *const c_char) -> &'a CStr {
    // SAFETY: the caller's promise.
    if pointer.is_null() { c"" } else { unsafe { CStr::from_ptr(pointer) } }
}

/// Gives the region's handle, or 0 if it cannot be measured.
#[unsafe(no_mangle)]
unsafe extern "C" fn gpualloc_v1_region_begin(name: *const c_char) -> u64 {
    // SAFETY: the caller gives null or a string.
    let name = unsafe { text(name) };
    jax::poll();
    process::count(|tracker| tracker.begin_region(name.to_bytes())).unwrap_or(0)
}

/// Writes up to `capacity` of an open region's peaks so far, and gives how many there are.
#[unsafe(no_mangle)]
unsafe extern "C" fn gpualloc_v1_region_peaks(handle: u64, peaks: *mut Peak, capacity: usize) -> usize {
    // SAFETY: the caller gives that much room.
    unsafe { read(handle, false, peaks, capacity) }
}

/// The same, and ends the region. Any thread may end it, and regions may end in any order.
#[unsafe(no_mangle)]
unsafe extern "C" fn gpualloc_v1_region_end(handle: u64, peaks: *mut Peak, capacity: usize) -> usize {
    // SAFETY: the caller gives that much room.
    unsafe { read(handle, true, peaks, capacity) }
}

/// Writes up to `capacity` figures of the whole process, and gives how many there are: one for each layer on each
/// device, and one for each category, whose peak is what it held at its layer's.
#[unsafe(no_mangle)]
unsafe extern "C" fn gpualloc_v1_figures(peaks: *mut Peak, capacity: usize) -> usize {
    // SAFETY: the caller gives that much room.
    unsafe {
        write(peaks, capacity, |tracker, each| {
            tracker.figures(each);
            Some(())
        })
    }
}

/// Rises when an allocation fails.
#[unsafe(no_mangle)]
extern "C" fn gpualloc_v1_failures() -> u64 {
    process::update(|tracker| Some(tracker.failures_so_far())).unwrap_or(0)
}

unsafe fn read(handle: u64, end: bool, peaks: *mut Peak, capacity: usize) -> usize {
    // SAFETY: the caller gives that much room.
    unsafe {
        write(peaks, capacity, |tracker, each| {
            tracker.read_region(handle, end, |layer, device, peak_bytes, live_bytes| {
                each(Figure { name: tracker.process.layer_name(layer), device, peak_bytes, live_bytes });
            })
        })
    }
}

/// # Safety
/// `peaks` must be null, or have room for `capacity`.
unsafe fn write(
    peaks: *mut Peak,
    capacity: usize,
    give: impl FnOnce(&Tracker, &mut dyn FnMut(Figure)) -> Option<()>,
) -> usize {
    let mut count = 0;
    jax::poll();
    process::update(|tracker| {
        give(tracker, &mut |Figure { name, device, peak_bytes, live_bytes }| {
            if count < capacity && !peaks.is_null() {
                let ordinal = device.map_or(-1, |device| device.0 as i32);
                // SAFETY: it is within the caller's room.
                unsafe { peaks.add(count).write(Peak { name: name.as_ptr(), ordinal, peak_bytes, live_bytes }) };
            }
            count += 1;
        })
    });
    count
}
