//! `cuGetProcAddress`, through which NVIDIA's runtimes find every driver function.

use core::ffi::CStr;

use crate::call::{Call, Kind, Returned};
use crate::{driver, table, thread};

/// The driver answers with the address of one of its exports, so the address tells which variant it chose.
pub fn resolve(call: &Call) -> Returned {
    let returned = call.forward();
    let (name, answer) = (call.argument::<u64>(0) as *const _, call.argument::<u64>(1) as *mut usize);
    // SAFETY: on success the driver has read the name and written the answer.
    unsafe {
        if returned.succeeded() && !answer.is_null() && *answer != 0 {
            let wrapper = thread::keeping_errno(|| wrapper(CStr::from_ptr(name).to_bytes(), *answer, call));
            *answer = wrapper.unwrap_or(*answer);
        }
    }
    returned
}

fn wrapper(name: &[u8], address: usize, call: &Call) -> Option<usize> {
    let variants = table::HOOKS.iter().filter(|hook| hook.kind != Kind::Library);
    let mut variants = variants.filter(|hook| super::base_name(hook.symbol.name.as_bytes()) == name).peekable();
    variants.peek()?;
    if driver::contains(call.return_address) {
        return None;
    }
    for hook in variants {
        // An interposer behind this one may already have been given ours.
        if driver::own(&hook.symbol) == Some(address) || address == hook.wrapper as usize {
            return Some(hook.wrapper as usize);
        }
    }
    // An address outside the driver is an interposer's, whose own lookups receive the hooks.
    if driver::contains(address) {
        super::note_unknown(name);
    }
    None
}
