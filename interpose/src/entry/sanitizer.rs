//! Lets a program that was built with AddressSanitizer start.

use core::ffi::c_char;

/// AddressSanitizer refuses to start after any preloaded library, though this one replaces nothing of its. It reads
/// these options before `ASAN_OPTIONS`, so they hold even where a script sets that variable anew.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}
