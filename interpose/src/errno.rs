//! The program must find `errno` as the real function left it.

use core::cell::Cell;
use core::ffi::c_int;

use crate::arch::per_thread;

per_thread! {
    /// Null until it is first needed. Keeping it saves each event a call.
    fn errno_address() -> Cell<*mut c_int>;
}

/// Leaves `errno` as it was.
#[inline(always)]
pub fn keeping<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the location is this thread's for its whole life.
    unsafe {
        if errno_address().get().is_null() {
            errno_address().set(libc::__errno_location());
        }
        let errno = errno_address().get();
        let saved = *errno;
        let result = work();
        *errno = saved;
        result
    }
}
