//! Reads memory that another thread may free or unmap meanwhile. The kernel does the reading, so a stale pointer gives
//! an error and not a fault.

use bytemuck::Pod;
use rustix::io::Errno;

/// No architecture has smaller pages.
pub const PAGE_BYTES: usize = 4096;

pub fn copy(from: usize, to: &mut [u8]) -> Option<()> {
    copy_by_kernel(from, to).ok()
}

pub fn read<T: Pod>(address: usize) -> Option<T> {
    let mut value = T::zeroed();
    copy(address, bytemuck::bytes_of_mut(&mut value)).map(|()| value)
}

fn copy_by_kernel(from: usize, to: &mut [u8]) -> Result<(), Errno> {
    let local = libc::iovec { iov_base: to.as_mut_ptr().cast(), iov_len: to.len() };
    let remote = libc::iovec { iov_base: from as *mut _, iov_len: to.len() };
    // The process's own id names its first thread, which may have ended.
    let thread = rustix::thread::gettid().as_raw_nonzero().get();
    // SAFETY: it writes only to `to`, and errno is this thread's.
    unsafe {
        match libc::process_vm_readv(thread, &local, 1, &remote, 1, 0) {
            -1 => Err(Errno::from_raw_os_error(*libc::__errno_location())),
            copied if copied as usize == to.len() => Ok(()),
            _ => Err(Errno::FAULT),
        }
    }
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

    /// The bytes of a C string.
    pub fn string(self, address: usize) -> impl Iterator<Item = u8> {
        self.items(address).take(PAGE_BYTES).take_while(|&byte| byte != 0)
    }

    fn copy(self, from: usize, to: &mut [u8]) -> Option<()> {
        // A sandbox can forbid the system call. Calls must still be forwarded, so there the records are trusted.
        let forbidden = |error| [Errno::PERM, Errno::NOSYS, Errno::ACCESS].contains(&error);
        match self.by_kernel.then(|| copy_by_kernel(from, to)) {
            Some(outcome) if !outcome.is_err_and(forbidden) => outcome.ok(),
            // SAFETY: the promise of `direct`.
            _ => (from != 0).then(|| unsafe { to.as_mut_ptr().copy_from_nonoverlapping(from as *const u8, to.len()) }),
        }
    }
}
