//! The C functions behind the header and the Python package, which find them with `dlsym`.

use core::ffi::{CStr, c_char, c_int};

use gpualloc_account::{Figure, Tracker};
use gpualloc_model::Layer;

use crate::frameworks::{jax, steps, torch};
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

/// The name of one of the layers that are counted in the process, innermost first, or null past the last. Also writes
/// whether it is a pool.
#[unsafe(no_mangle)]
extern "C" fn gpualloc_v1_layer(index: usize, is_pool: Option<&mut bool>) -> *const c_char {
    let layer = Layer::ALL.into_iter().filter(|layer| *layer != Layer::Nvml).nth(index);
    if let Some(is_pool) = is_pool {
        *is_pool = layer.is_some_and(Layer::is_pool);
    }
    layer.map_or(core::ptr::null(), |layer| layer.c_name().as_ptr())
}

/// Gives the region's handle, or 0 if it cannot be measured.
#[unsafe(no_mangle)]
unsafe extern "C" fn gpualloc_v1_region_begin(name: *const c_char) -> u64 {
    // SAFETY: the caller gives null or a string.
    let name = if name.is_null() { c"" } else { unsafe { CStr::from_ptr(name) } };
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
                each(Figure { name: layer.c_name(), device, peak_bytes, live_bytes });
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
