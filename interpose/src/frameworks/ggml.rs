//! ggml, the library beneath llama.cpp, at its exported functions for buffers. A buffer is known by its handle.

use core::ffi::{CStr, c_char};
use core::mem::transmute;

use gpualloc_account::{Booking, Key, ModuleUpdate};
use gpualloc_model::{Category, Layer};
use gpualloc_stats::layout::{Id, Label};

use crate::call::{Call, Returned};
use crate::driver::{self, Residence};
use crate::{loader, process};

/// `ggml_backend_buft_alloc_buffer(type, bytes)`. A failure shows in the driver's layer.
pub fn allocate(call: &Call) -> Returned {
    let attempts_before = process::attempts();
    let returned = call.forward();
    // Only a buffer that came from the driver is asked about. Other kinds abort at some of these questions.
    if returned.0 != 0 && process::attempts() != attempts_before {
        process::update(|tracker| {
            let ask = |name| Some(getter(call, name)?(returned.0));
            let Some(Residence::Device(device) | Residence::Managed(Some(device))) =
                driver::residence(ask("ggml_backend_buffer_get_base")?)
            else {
                return Some(());
            };
            let has_categories = process::settings::get()?.categories;
            let label = Label::new(Id::NONE, has_categories.then_some(Category::Other));
            let booking = Booking { label, ..Booking::on(device, Layer::Ggml) };
            tracker.allocated(call, key(returned.0), ask("ggml_backend_buffer_get_size")?, booking)
        });
    }
    returned
}

/// `ggml_backend_buffer_free(buffer)`.
pub fn free(call: &Call) -> Returned {
    process::update(|tracker| tracker.released(key(call.argument::<u64>(0))));
    call.forward()
}

/// `ggml_backend_buffer_set_usage(buffer, usage)`.
pub fn set_usage(call: &Call) -> Returned {
    let category = match call.argument::<u32>(1) {
        1 => Category::Parameters,
        2 => Category::Temporaries,
        _ => return call.forward(),
    };
    process::observe(|tracker| Some(tracker.relabel(key(call.argument::<u64>(0)), category, ModuleUpdate::Same)));
    call.forward()
}

/// `ggml_backend_buffer_init_tensor(buffer, tensor)`. A cache's buffer has no usage, but its tensors' names tell it.
pub fn place_tensor(call: &Call) -> Returned {
    process::observe(|tracker| {
        let buffer = key(call.argument::<u64>(0));
        tracker.find(buffer)?.category().filter(|category| *category == Category::Other)?;
        // SAFETY: a tensor's name is a C string.
        let name = unsafe { CStr::from_ptr(getter(call, "ggml_get_name")?(call.argument::<u64>(1)) as *const c_char) };
        name.to_bytes().starts_with(b"cache_").then(|| tracker.relabel(buffer, Category::KvCache, ModuleUpdate::Same))
    });
    call.forward()
}

fn key(buffer: u64) -> Key {
    Key::in_pool(Layer::Ggml, buffer)
}

/// A function of the same copy of ggml that takes a pointer, and gives a pointer or a size.
fn getter(call: &Call, name: &str) -> Option<extern "C" fn(u64) -> u64> {
    let address = loader::containing(call.target())?.library.address_of(name)?;
    // SAFETY: only such functions are asked for.
    Some(unsafe { transmute::<usize, extern "C" fn(u64) -> u64>(address) })
}
