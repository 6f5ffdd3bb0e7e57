//! How the other simulated libraries call the simulated driver.

use std::ffi::{CStr, CString};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// Calls an export of `libcuda.so.1`, and gives its code: `CUDA_ERROR_NOT_FOUND` if there is none.
#[macro_export]
macro_rules! call_driver {
    ($name:ident($($argument:expr),*)) => {{
        static ADDRESS: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
        let address = $crate::driver_export(&ADDRESS, concat!(stringify!($name), "\0"));
        // SAFETY: each use passes the arguments that cuda.h or gpualloc_sim.h declares for this name.
        let function = unsafe {
            std::mem::transmute::<usize, Option<extern "C" fn($($crate::call_driver!(@type $argument)),*) -> u32>>(address)
        };
        match function {
            Some(function) => function($($argument),*),
            None => 500,
        }
    }};
    (@type $argument:expr) => { _ };
}

/// `name` ends in a zero. There is no lock, since the first call may come from a library's constructor.
#[doc(hidden)]
pub fn driver_export(address: &AtomicUsize, name: &str) -> usize {
    if address.load(Relaxed) == 0 {
        // SAFETY: both names are C strings, and the handle is checked.
        unsafe {
            let driver = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW);
            if !driver.is_null() {
                address.store(libc::dlsym(driver, name.as_ptr().cast()) as usize, Relaxed);
            }
        }
    }
    address.load(Relaxed)
}

/// Notes something that the simulator gets wrong. cli/src/simulate/notes.rs explains each kind.
pub fn note(kind: &CStr) {
    call_driver!(gpualloc_sim_note(kind.as_ptr()));
}

/// Notes a call of a function that the simulator cannot serve.
pub fn note_gap(function: &str) {
    note(&CString::new(format!("gap {function}")).unwrap_or_default());
}

/// Tells the driver that a kernel has run, on a stream that disturbs no capture.
#[inline(never)]
pub fn run_kernel() {
    const PER_THREAD_STREAM: usize = 2;
    call_driver!(cuLaunchKernel(1usize, 1u32, 1u32, 1u32, 1u32, 1u32, 1u32, 0u32, PER_THREAD_STREAM, 0usize, 0usize));
}
