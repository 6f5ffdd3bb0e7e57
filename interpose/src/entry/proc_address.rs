//! `cuGetProcAddress`, through which NVIDIA's runtimes find every driver function.

use core::ffi::CStr;

use super::variants;
use crate::call::{Call, Returned};
use crate::{driver, errno};

/// The driver answers with the address of one of its exports, so the address tells which variant it chose.
pub fn resolve(call: &Call) -> Returned {
    let returned = call.forward();
    let (name, answer) = (call.argument::<u64>(0) as *const _, call.argument::<u64>(1) as *mut usize);
    // SAFETY: on success the driver has read the name and written the answer.
    unsafe {
        if returned.succeeded() && !answer.is_null() && *answer != 0 {
            let wrapper = errno::keeping(|| wrapper(CStr::from_ptr(name).to_bytes(), *answer, call));
            *answer = wrapper.unwrap_or(*answer);
        }
    }
    returned
}

fn wrapper(name: &[u8], address: usize, call: &Call) -> Option<usize> {
    variants::of(name).next()?;
    // An address outside the driver is ours or another interposer's, whose own lookups receive the hooks.
    let copy = driver::containing(address).filter(|_| driver::containing(call.return_address()).is_none())?;
    match variants::of(name).find(|hook| copy.address_of(hook.symbol.name) == Some(address)) {
        Some(hook) => variants::stand_in(hook, &copy, address),
        None => {
            variants::note_unknown(name);
            None
        }
    }
}
