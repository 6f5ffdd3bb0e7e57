//! Tells `gpualloc fit` which processes have ended well. A shell or a launcher may hide that one has not.

use std::ffi::{CString, c_int, c_void};
use std::io::Write;
use std::sync::OnceLock;
use std::{env, process};

/// The file gets a line with the PID of each.
static PATH: OnceLock<CString> = OnceLock::new();

unsafe extern "C" {
    fn on_exit(function: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

pub fn start() {
    let path = env::var_os("GPUALLOC_SIM_SUCCESSES").and_then(|path| CString::new(path.into_encoded_bytes()).ok());
    if path.is_some_and(|path| PATH.set(path).is_ok()) {
        // SAFETY: a preloaded library is never unloaded.
        unsafe { on_exit(record, std::ptr::null_mut()) };
    }
}

/// It allocates nothing, since a forked child or a signal's handler may call `_exit`.
extern "C" fn record(status: c_int, _argument: *mut c_void) {
    let mut line = [b' '; 16];
    if let Some(path) = PATH.get().filter(|_| status == 0 && writeln!(&mut line[..], "{}", process::id()).is_ok()) {
        // SAFETY: the path is a C string. If the file cannot be opened, the other two calls only fail.
        unsafe {
            let file = libc::open(path.as_ptr(), libc::O_WRONLY | libc::O_APPEND | libc::O_CREAT, 0o600);
            libc::write(file, line.as_ptr().cast(), line.len());
            libc::close(file);
        }
    }
}

/// The workers of Python's `multiprocessing` end by this.
#[unsafe(no_mangle)]
extern "C" fn _exit(status: c_int) -> ! {
    record(status, std::ptr::null_mut());
    loop {
        // SAFETY: it is all that the C library's own function does.
        unsafe { libc::syscall(libc::SYS_exit_group, status) };
    }
}
