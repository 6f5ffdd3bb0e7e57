//! One stopped system call, and what can be answered to it.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::{fs, io};

use libc::{c_int, c_long};

const PAGE_BYTES: u64 = 4096;

pub struct Call {
    /// Of the thread that waits.
    pub thread: u32,
    pub number: c_long,
    pub arguments: [u64; 6],
}

pub enum Reply {
    /// The kernel carries the call out as it was made.
    Proceed,
    Value(i64),
    /// The program is given a descriptor of this file.
    Open {
        path: PathBuf,
        flags: c_int,
        mode: u32,
    },
}

impl Call {
    pub fn integer(&self, argument: usize) -> c_int {
        self.arguments[argument] as c_int
    }

    pub fn read(&self, address: u64, size: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; size];
        self.transfer(libc::SYS_process_vm_readv, address, &mut bytes).map(|()| bytes)
    }

    pub fn write(&self, address: u64, mut bytes: Vec<u8>) -> io::Result<()> {
        self.transfer(libc::SYS_process_vm_writev, address, &mut bytes)
    }

    fn transfer(&self, number: c_long, address: u64, bytes: &mut [u8]) -> io::Result<()> {
        let own = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
        let theirs = libc::iovec { iov_base: address as _, iov_len: bytes.len() };
        // SAFETY: in this process, the kernel touches only `bytes`.
        match unsafe { libc::syscall(number, self.thread, &own, 1_usize, &theirs, 1_usize, 0_usize) } {
            -1 => Err(io::Error::last_os_error()),
            done if done as usize == bytes.len() => Ok(()),
            _ => Err(io::Error::from_raw_os_error(libc::EFAULT)),
        }
    }

    /// The C string that an argument points to. A null pointer gives an empty one.
    pub fn text(&self, argument: usize) -> io::Result<OsString> {
        let (mut address, mut text) = (self.arguments[argument], Vec::new());
        while address != 0 {
            // The page after its end may not be mapped.
            let rest_of_page = self.read(address, (PAGE_BYTES - address % PAGE_BYTES) as usize)?;
            let end = rest_of_page.iter().position(|&byte| byte == 0);
            text.extend(&rest_of_page[..end.unwrap_or(rest_of_page.len())]);
            if text.len() >= libc::PATH_MAX as usize {
                return Err(io::Error::from_raw_os_error(libc::ENAMETOOLONG));
            }
            address = if end.is_some() { 0 } else { address + rest_of_page.len() as u64 };
        }
        Ok(OsString::from_vec(text))
    }

    /// A link to one of the caller's descriptors, or for `AT_FDCWD` to its working folder.
    pub fn link_to(&self, descriptor: c_int) -> PathBuf {
        match descriptor {
            libc::AT_FDCWD => format!("/proc/{}/cwd", self.thread).into(),
            _ => format!("/proc/{}/fd/{descriptor}", self.thread).into(),
        }
    }

    /// None for a pipe, a socket or a file that has been deleted.
    pub fn path_of(&self, descriptor: c_int) -> Option<PathBuf> {
        let is_deleted = |path: &PathBuf| path.as_os_str().as_encoded_bytes().ends_with(b" (deleted)");
        fs::read_link(self.link_to(descriptor)).ok().filter(|path| path.is_absolute() && !is_deleted(path))
    }
}
