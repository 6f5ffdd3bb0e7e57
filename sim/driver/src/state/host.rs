//! Real memory of the host.

use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::abi::{Error, Outcome};

/// Pages that cost nothing until they are touched.
pub struct Pages {
    pub address: u64,
    bytes: usize,
}

impl Pages {
    pub fn map(bytes: u64) -> Outcome<Self> {
        let (bytes, flags) = (bytes as usize, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE);
        // SAFETY: the kernel picks the address, so no existing memory is affected.
        let start = unsafe { libc::mmap(ptr::null_mut(), bytes, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) };
        if start == libc::MAP_FAILED { Err(Error::OutOfMemory) } else { Ok(Self { address: start as u64, bytes }) }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this value owns the mapping.
        unsafe { libc::munmap(self.address as *mut _, self.bytes) };
    }
}

pub fn true_until_fork() -> Outcome<&'static AtomicBool> {
    let address = Box::leak(Box::new(Pages::map(1)?)).address as *mut libc::c_void;
    // SAFETY: the page is ours and is never unmapped, and zero is `false`.
    let flag = unsafe {
        libc::madvise(address, 1, libc::MADV_WIPEONFORK);
        AtomicBool::from_ptr(address.cast())
    };
    flag.store(true, Relaxed);
    Ok(flag)
}
