//! Reaches the driver as NVIDIA's runtime does: by `dlopen`, `dlsym`, and `cuGetProcAddress` got through itself.

use std::ffi::c_char;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{mem, ptr};

use crate::errors::{self, Error, Outcome};

type Resolver = extern "C" fn(*const c_char, *mut usize, i32, u64, *mut u32) -> u32;

/// No lock, since the first call may come from a library's constructor while another thread waits for the loader.
fn cached(slot: &AtomicUsize, find: impl FnOnce() -> Outcome<usize>) -> Outcome<usize> {
    match slot.load(Relaxed) {
        0 => find().inspect(|&address| slot.store(address, Relaxed)),
        address => Ok(address),
    }
}

fn as_resolver(address: usize) -> Outcome<Resolver> {
    // SAFETY: the address is null or that of `cuGetProcAddress_v2`.
    unsafe { mem::transmute::<usize, Option<Resolver>>(address) }.ok_or(Error::INSUFFICIENT_DRIVER)
}

pub fn resolver() -> Outcome<Resolver> {
    static RESOLVER: AtomicUsize = AtomicUsize::new(0);
    as_resolver(cached(&RESOLVER, || {
        // SAFETY: both names are C strings, and the handle is checked.
        let exported = unsafe {
            let handle = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW);
            if handle.is_null() { 0 } else { libc::dlsym(handle, c"cuGetProcAddress_v2".as_ptr()) as usize }
        };
        let (exported, mut address) = (as_resolver(exported)?, 0);
        exported(c"".as_ptr(), &mut address, 0, 0, ptr::null_mut());
        errors::check(exported(c"cuGetProcAddress".as_ptr(), &mut address, 12000, 0, ptr::null_mut())).map(|()| address)
    })?)
}

pub struct Function {
    /// Ends in a zero.
    name: &'static str,
    version: i32,
    address: AtomicUsize,
}

impl Function {
    pub const fn new(name: &'static str, version: i32) -> Self {
        Self { name, version, address: AtomicUsize::new(0) }
    }

    pub fn address(&self) -> Outcome<usize> {
        cached(&self.address, || {
            let mut address = 0;
            errors::check(resolver()?(self.name.as_ptr().cast(), &mut address, self.version, 0, ptr::null_mut()))?;
            if address == 0 { Err(Error::NOT_SUPPORTED) } else { Ok(address) }
        })
    }
}
