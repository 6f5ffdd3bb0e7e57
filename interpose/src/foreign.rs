//! Reads memory at addresses that may be wrong. The kernel checks them, so a stale pointer gives an error and no fault.
//!
//! Only `EFAULT` says something about an address. Any other error is the sandbox's, and another way is tried then.

use bytemuck::Pod;
use gpualloc_stats::system_call::{self, check, retry};
use rustix::io::Errno;

/// No architecture has smaller pages.
pub const PAGE_BYTES: usize = 4096;

/// The start of this kernel's page, which the calls that change a mapping need.
pub fn page_start(address: usize) -> usize {
    // SAFETY: it only reads a number that the loader has stored.
    address & !(unsafe { libc::getauxval(libc::AT_PAGESZ) } as usize).max(PAGE_BYTES).wrapping_sub(1)
}

/// For an address that may be wrong, in memory that no other thread is unmapping.
pub fn read<T: Pod>(address: usize) -> Option<T> {
    let mut value = T::zeroed();
    copy(address, bytemuck::bytes_of_mut(&mut value)).ok().map(|()| value)
}

/// For memory that another thread may free at any instant.
pub fn read_by_kernel<T: Pod>(address: usize) -> Option<T> {
    let mut value = T::zeroed();
    copy_by_kernel(address, bytemuck::bytes_of_mut(&mut value)).ok().map(|()| value)
}

/// Up to `count` words of such memory. They end early at one that cannot be read.
pub fn words(start: usize, count: usize) -> impl Iterator<Item = usize> {
    const AT_ONCE: usize = 32;
    let (mut buffer, mut ready, mut done) = ([0usize; AT_ONCE], 0..0, 0);
    core::iter::from_fn(move || {
        if ready.is_empty() && done < count {
            let address = start.checked_add(done * size_of::<usize>())?;
            let in_page = (PAGE_BYTES - address % PAGE_BYTES) / size_of::<usize>();
            let wanted = (count - done).min(in_page.clamp(1, AT_ONCE));
            copy_by_kernel(address, bytemuck::cast_slice_mut(buffer.get_mut(..wanted)?)).ok()?;
            (ready, done) = (0..wanted, done + wanted);
        }
        buffer.get(ready.next()?).copied()
    })
}

/// For memory that another thread may unmap at any instant. It fails wherever the kernel will not do the copying.
pub fn copy_by_kernel(from: usize, to: &mut [u8]) -> Result<(), Errno> {
    let local = libc::iovec { iov_base: to.as_mut_ptr().cast(), iov_len: to.len() };
    let remote = libc::iovec { iov_base: from as *mut _, iov_len: to.len() };
    // The process's own id names its first thread, which may have ended.
    let thread = system_call::thread_id()? as libc::pid_t;
    // SAFETY: it writes only to `to`.
    let copied = retry(|| check(unsafe { libc::process_vm_readv(thread, &local, 1, &remote, 1, 0) } as i64))?;
    if copied == to.len() { Ok(()) } else { Err(Errno::FAULT) }
}

fn copy(from: usize, to: &mut [u8]) -> Result<(), Errno> {
    copy_by_kernel(from, to).or_else(|error| {
        if error == Errno::FAULT {
            return Err(error);
        }
        probe(from, to.len())?;
        // SAFETY: the kernel has just read each of its pages.
        unsafe { copy_directly(from, to) };
        Ok(())
    })
}

/// Whether these bytes can be read, asked by a system call that no sandbox forbids, since threads cannot start without
/// it. `rt_sigprocmask` reads its mask before it refuses an unknown operation, and then has changed nothing.
pub fn probe(start: usize, bytes: usize) -> Result<(), Errno> {
    const NO_OPERATION: libc::c_long = -1;
    const MASK_BYTES: usize = 8;
    // A null mask would not be read.
    let end = start.checked_add(bytes).filter(|_| start >= PAGE_BYTES).ok_or(Errno::FAULT)?;
    (start & !(PAGE_BYTES - 1)..end).step_by(PAGE_BYTES).try_for_each(|page| {
        // SAFETY: it only reads.
        let ask = || check(unsafe { libc::syscall(libc::SYS_rt_sigprocmask, NO_OPERATION, page, 0usize, MASK_BYTES) });
        match retry(ask) {
            Err(Errno::INVAL) => Ok(()),
            other => Err(other.err().unwrap_or(Errno::NOSYS)),
        }
    })
}

/// # Safety
/// The memory must be readable.
unsafe fn copy_directly(from: usize, to: &mut [u8]) {
    // SAFETY: the caller's promise.
    unsafe { to.as_mut_ptr().copy_from_nonoverlapping(from as *const u8, to.len()) }
}

/// Reads the loader's records, which are valid unless their library is being unloaded at this instant.
#[derive(Clone, Copy, PartialEq)]
pub struct Reader {
    by_kernel: bool,
}

impl Reader {
    pub const CHECKED: Self = Self { by_kernel: true };

    /// # Safety
    /// Nothing that is read with it may be unloaded while it is in use.
    pub const unsafe fn direct() -> Self {
        Self { by_kernel: false }
    }

    pub fn read<T: Pod>(self, address: usize) -> Option<T> {
        let mut value = T::zeroed();
        self.copy(address, bytemuck::bytes_of_mut(&mut value)).map(|()| value)
    }

    /// An array whose end is known only from its content. Reading ahead stops at the end of a page.
    pub fn items<T: Pod>(self, mut address: usize) -> impl Iterator<Item = T> {
        const AHEAD: usize = 64;
        let (mut buffer, mut ready) = ([T::zeroed(); AHEAD], 0..0);
        core::iter::from_fn(move || {
            if ready.is_empty() {
                let in_page = (PAGE_BYTES - address % PAGE_BYTES) / size_of::<T>();
                ready = 0..if self.by_kernel { in_page.clamp(1, AHEAD) } else { 1 };
                self.copy(address, bytemuck::cast_slice_mut(buffer.get_mut(ready.clone())?))?;
                address = address.wrapping_add(ready.end * size_of::<T>());
            }
            buffer.get(ready.next()?).copied()
        })
    }

    pub fn string(self, address: usize) -> impl Iterator<Item = u8> {
        self.items(address).take(PAGE_BYTES).take_while(|&byte| byte != 0)
    }

    fn copy(self, from: usize, to: &mut [u8]) -> Option<()> {
        match self.by_kernel.then(|| copy(from, to)) {
            Some(Ok(())) => Some(()),
            Some(Err(Errno::FAULT)) => None,
            // SAFETY: the promise of `direct`. Calls must be forwarded even where the kernel answers nothing, so the
            // records are trusted there too.
            _ => (from != 0).then(|| unsafe { copy_directly(from, to) }),
        }
    }
}

#[cfg(test)]
mod tests {
    use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};

    use super::*;

    #[test]
    fn a_probe_finds_each_page_that_cannot_be_read() {
        // SAFETY: the pages are new.
        let start = unsafe {
            let start =
                mm::mmap_anonymous(core::ptr::null_mut(), 2 * PAGE_BYTES, ProtFlags::empty(), MapFlags::PRIVATE);
            mm::mprotect(start.unwrap(), PAGE_BYTES, MprotectFlags::READ).unwrap();
            start.unwrap() as usize
        };
        assert_eq!(probe(start + 1, PAGE_BYTES - 1), Ok(()));
        for (start, bytes) in [(start + 1, PAGE_BYTES), (start + PAGE_BYTES, 1), (0, 8), (16, 8), (usize::MAX, 8)] {
            assert_eq!(probe(start, bytes), Err(Errno::FAULT));
        }
    }
}
