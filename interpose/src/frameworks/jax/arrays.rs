//! The calls that make and end buffers. Each buffer is a block of the layer, under its handle.

use core::slice;

use gpualloc_account::{Key, Tracker};
use gpualloc_model::Layer;

use super::clients::{self, Clients, Figures, State};
use super::executables::Executable;
use super::origin::{Frames, Origin, Title};
use super::pjrt::{self, Api, ExecuteArguments};
use crate::process;

fn key(buffer: u64) -> Key {
    Key::in_pool(Layer::Jax, buffer)
}

pub unsafe extern "C" fn from_host(arguments: *mut u64) -> usize {
    // SAFETY: JAX's own arguments.
    unsafe { make(pjrt::BUFFER_FROM_HOST, arguments, pjrt::BUFFER_MADE_FROM_HOST, Title::FROM_HOST) }
}

pub unsafe extern "C" fn copy<const FUNCTION: usize>(arguments: *mut u64) -> usize {
    // SAFETY: JAX's own arguments.
    unsafe { make(FUNCTION, arguments, pjrt::BUFFER_COPIED, Title::COPIED) }
}

pub unsafe extern "C" fn empty(arguments: *mut u64) -> usize {
    // SAFETY: JAX's own arguments.
    unsafe { make(pjrt::BUFFER_UNINITIALIZED, arguments, pjrt::BUFFER_MADE_EMPTY, Title::EMPTY) }
}

/// # Safety
/// JAX must have made this call, which leaves a new buffer in the word `made`.
unsafe fn make(function: usize, arguments: *mut u64, made: usize, title: Title) -> usize {
    let began = clients::peaks_so_far();
    // SAFETY: the caller's promise.
    let (error, buffer) = unsafe { (Api::forward(function, arguments), *arguments.add(made)) };
    let Some(api) = Api::real().filter(|_| error == 0) else { return error };
    process::update(|tracker| {
        let Some((bytes, device)) = api.device_bytes(buffer).zip(api.device_of(buffer)) else { return Some(()) };
        let made = Made { title, buffers: &[buffer], sizes: &[bytes], temporaries: None };
        Clients::with(tracker, |state| match state.figures_for(api, device) {
            Some(figures) => made.count(tracker, api, figures, &Frames::default(), began),
            None => Some(()),
        })
    });
    error
}

/// `Buffer_Destroy` and `Buffer_Delete`. The block goes first, since another thread can be given the same handle.
pub unsafe extern "C" fn end<const FUNCTION: usize>(arguments: *mut u64) -> usize {
    // SAFETY: JAX's own arguments.
    unsafe {
        let buffer = *arguments.add(pjrt::OBJECT);
        process::update(|tracker| tracker.released(key(buffer)));
        Api::forward(FUNCTION, arguments)
    }
}

pub unsafe extern "C" fn execute(arguments: *mut u64) -> usize {
    let began = clients::peaks_so_far();
    // SAFETY: JAX's own arguments.
    let (error, run) = unsafe { (Api::forward(pjrt::EXECUTE, arguments), &*arguments.cast::<ExecuteArguments>()) };
    if let Some(api) = Api::real().filter(|_| error == 0 && run.devices != 0) {
        // SAFETY: the call has succeeded.
        process::update(|tracker| unsafe { count_run(tracker, api, run, began) });
        process::observe(super::keepers::called);
    }
    error
}

pub unsafe extern "C" fn destroy_executable(arguments: *mut u64) -> usize {
    // SAFETY: JAX's own arguments.
    unsafe {
        let loaded = *arguments.add(pjrt::OBJECT);
        process::update(|tracker| Clients::forget_executable(tracker, loaded));
        Api::forward(pjrt::LOADED_EXECUTABLE_DESTROY, arguments)
    }
}

/// # Safety
/// `run` must be the arguments of a call that has succeeded, so that each device has its two lists of buffers.
unsafe fn count_run(tracker: &Tracker, api: Api, run: &ExecuteArguments, began: u64) -> Option<()> {
    // SAFETY: the caller's promise. An empty list may be null.
    let list = |lists: *const *const u64, device: usize, length: usize| unsafe {
        if length == 0 { &[] } else { slice::from_raw_parts(*lists.add(device), length) }
    };
    let count = |state: &mut State, executable: &Executable| {
        let frames = Frames::default();
        for index in 0..run.devices {
            let device = if run.only_device != 0 { Some(&run.only_device) } else { executable.devices.get(index) };
            let Some(figures) = device.and_then(|&device| state.figures_for(api, device)) else { continue };
            // Donation has no call of its own.
            let arguments = list(run.arguments, index, if executable.may_donate { run.arguments_each } else { 0 });
            let donated = arguments.iter().filter(|&&argument| api.is_deleted(argument));
            for block in donated.filter_map(|&argument| tracker.take(key(argument))) {
                if figures.peak_rose_since(began) {
                    tracker.correct_peak(&Title::REST, block, false)?;
                }
                tracker.freed(block)?;
            }
            let made = Made {
                title: Title::results(&executable.name),
                buffers: list(run.results, index, executable.result_bytes.len()),
                sizes: &executable.result_bytes,
                temporaries: Some((Title::temporaries(&executable.name), executable.temporary_bytes)),
            };
            made.count(tracker, api, figures, &frames, began)?;
        }
        Some(())
    };
    // SAFETY: the caller's promise, and the plugin says how many results there are.
    let learn = || Executable::learn(api, run.executable, |index| unsafe { *(*run.results).add(index) });
    Clients::with_executable(tracker, run.executable, learn, count)
}

/// What one call has made on one device.
struct Made<'a> {
    title: Title<'a>,
    buffers: &'a [u64],
    sizes: &'a [u64],
    /// They are gone when the call returns.
    temporaries: Option<(Title<'a>, u64)>,
}

impl Made<'_> {
    /// `began` is what [`clients::peaks_so_far`] gave before the call.
    fn count(&self, tracker: &Tracker, api: Api, mut figures: Figures, frames: &Frames, began: u64) -> Option<()> {
        let coming_bytes = self.sizes.iter().fold(0, |sum: u64, &bytes| sum.saturating_add(figures.in_pool(bytes)));
        let chargeable = figures.publish(tracker, coming_bytes)?;
        let charge = |title, buffer, bytes, room_bytes: u64| {
            // What the pool's figures do not show has failed, or is yet to be allocated by another thread.
            let bytes = figures.in_pool(bytes);
            if bytes == 0 || room_bytes < bytes / 2 {
                return Some(None);
            }
            let block = tracker.charge(&Origin { title, frames, buffer }, bytes.min(room_bytes), figures.booking)?;
            if figures.peak_rose_since(began) {
                tracker.correct_peak(&Title::REST, block, true)?;
            }
            Some(Some(block))
        };
        let passing = self
            .temporaries
            .map_or(Some(None), |(title, bytes)| charge(title, None, bytes, chargeable.passing_bytes))?;
        let mut room_bytes = chargeable.live_bytes;
        for (&buffer, &bytes) in self.buffers.iter().zip(self.sizes) {
            if let Some(block) = charge(self.title, Some((api, buffer)), bytes, room_bytes)? {
                room_bytes -= block.bytes;
                tracker.keep(key(buffer), block)?;
            }
        }
        passing.map_or(Some(()), |block| tracker.freed(block))
    }
}
