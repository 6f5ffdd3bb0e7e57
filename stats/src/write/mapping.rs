//! A file in memory, as words that other processes read at the same time.

use core::sync::atomic::{AtomicU64, Ordering};
use core::{ptr, slice};

use bytemuck::Pod;
use rustix::fd::OwnedFd;
use rustix::fs::{self, FallocateFlags};
use rustix::io::{self, Errno};
use rustix::mm::{self, Advice, MapFlags, MprotectFlags, ProtFlags};

use crate::layout::words;
use crate::system_call::{check, retry};

/// Never unmapped. Only the part that [`Mapping::open_up`] has been given may be touched.
#[derive(Clone, Copy)]
pub struct Mapping(pub &'static [AtomicU64]);

impl Mapping {
    /// The mapping keeps a lock on `file` alive after the file is closed, and a forked child inherits neither.
    pub fn new(file: &OwnedFd, bytes: usize) -> Option<Self> {
        // SAFETY: the mapping is new and lasts for ever, and atomics allow for other processes' writes.
        unsafe {
            let start =
                retry(|| mm::mmap(ptr::null_mut(), bytes, ProtFlags::empty(), MapFlags::SHARED, file, 0)).ok()?;
            let _ = retry(|| mm::madvise(start, bytes, Advice::LinuxDontFork));
            Some(Self(slice::from_raw_parts(start.cast(), bytes / 8)))
        }
    }

    /// Allows access to the first `bytes`, which the file must have. The rest stays closed, since a tool that reads all
    /// of a program's memory, as Valgrind does, would get SIGBUS for each word past the end of the file.
    pub fn open_up(self, bytes: usize) -> Option<Self> {
        let start = self.0.get(..bytes / 8)?.as_ptr().cast_mut().cast();
        // SAFETY: it is within the mapping.
        retry(|| unsafe { mm::mprotect(start, bytes, MprotectFlags::READ | MprotectFlags::WRITE) }).ok().map(|()| self)
    }

    pub fn load<T: Pod>(self, at: usize) -> T {
        self.0.get(at..at + words::<T>()).map_or(T::zeroed(), load)
    }

    /// Each word becomes visible after all that was stored before it.
    pub fn store<T: Pod>(self, at: usize, value: T) {
        if let Some(target) = self.0.get(at..at + words::<T>()) {
            store(target, value, Ordering::Release);
        }
    }

    /// The first word is 0 while the others change.
    pub fn rewrite<T: Pod>(self, at: usize, value: T) {
        let words: &[u64] = bytemuck::cast_slice(slice::from_ref(&value));
        self.store(at, 0u64);
        for (index, &word) in words.iter().enumerate().rev() {
            self.store(at + index, word);
        }
    }
}

#[inline(always)]
pub fn load<T: Pod>(source: &[AtomicU64]) -> T {
    let mut value = T::zeroed();
    for (word, source) in bytemuck::cast_slice_mut(slice::from_mut(&mut value)).iter_mut().zip(source) {
        *word = source.load(Ordering::Relaxed);
    }
    value
}

#[inline(always)]
pub fn store<T: Pod>(target: &[AtomicU64], value: T, ordering: Ordering) {
    for (word, target) in bytemuck::cast_slice(slice::from_ref(&value)).iter().zip(target) {
        target.store(*word, ordering);
    }
}

/// Backs the first `bytes` of the file with real room, so that touching them cannot raise SIGBUS.
pub fn reserve(file: &OwnedFd, bytes: usize) -> Option<()> {
    // Past this limit the kernel would send SIGXFSZ.
    if file_size_limit()? < bytes as u64 {
        return None;
    }
    match retry(|| fs::fallocate(file, FallocateFlags::empty(), 0, bytes as u64)) {
        Err(Errno::OPNOTSUPP | Errno::NOSYS | Errno::INTR) => append_zeros(file, bytes),
        done => done.ok(),
    }
}

/// rustix's `getrlimit` expects no failure, and would give whatever was on the stack after one.
fn file_size_limit() -> Option<u64> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: it writes to the variable above.
    retry(|| check(unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) }.into())).ok().map(|_| limit.rlim_cur)
}

/// Appending cannot overwrite what another process has put in the same file meanwhile.
fn append_zeros(file: &OwnedFd, bytes: usize) -> Option<()> {
    static ZEROS: [u8; 4096] = [0; 4096];
    retry(|| fs::fcntl_setfl(file, fs::OFlags::APPEND)).ok()?;
    while (retry(|| fs::fstat(file)).ok()?.st_size as usize) < bytes {
        retry(|| io::write(file, &ZEROS)).ok()?;
    }
    Some(())
}
