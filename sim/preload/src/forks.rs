//! Keeps PyTorch from noticing the forks by which the tries of `gpualloc fit` share a start.
//!
//! PyTorch refuses CUDA in the child of a process that has so much as counted the cards, since a real driver would fail
//! there. It learns of a fork from a handler, which this library holds and calls in every other fork.

use std::ffi::{CStr, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::next::next;

type Handler = Option<extern "C" fn()>;

/// sim/python/gpualloc_sim/shared_start.py sets it around such a fork.
#[unsafe(export_name = "gpualloc_sim_is_copying")]
static IS_COPYING: AtomicBool = AtomicBool::new(false);

/// Some versions have one for each kind of device.
static HELD: [OnceLock<extern "C" fn()>; 4] = [const { OnceLock::new() }; 4];

/// What `pthread_atfork` calls.
#[unsafe(no_mangle)]
extern "C" fn __register_atfork(before: Handler, in_parent: Handler, in_child: Handler, library: *mut c_void) -> c_int {
    let register = next!(__register_atfork: extern "C" fn(Handler, Handler, Handler, *mut c_void) -> c_int);
    let pytorchs = in_child.filter(|&handler| before.is_none() && in_parent.is_none() && is_pytorchs(handler));
    match pytorchs.and_then(|handler| HELD.iter().position(|place| place.set(handler).is_ok())) {
        Some(0) => register(None, None, Some(call_held), library),
        Some(_) => 0,
        None => register(before, in_parent, in_child, library),
    }
}

extern "C" fn call_held() {
    if !IS_COPYING.load(Relaxed) {
        HELD.iter().filter_map(OnceLock::get).for_each(|handler| handler());
    }
}

fn is_pytorchs(handler: extern "C" fn()) -> bool {
    // SAFETY: all zeros is a valid `Dl_info`, and the loader names the library by a C string.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(handler as *const c_void, &mut found) != 0
            && CStr::from_ptr(found.dli_fname).to_bytes().ends_with(b"/libtorch_python.so")
    }
}
