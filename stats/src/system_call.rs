//! The outcomes of system calls in a tracked process, where a sandbox can interrupt or refuse any of them.

use rustix::io::{Errno, Result};

/// A sandbox could interrupt a call every time, and the program must not hang then.
const MOST_ATTEMPTS: usize = 64;

/// Makes the call again for as long as a signal interrupts it. gVisor does that to calls that Linux always completes.
pub fn retry<T>(mut call: impl FnMut() -> Result<T>) -> Result<T> {
    (0..MOST_ATTEMPTS).map(|_| call()).find(|outcome| !matches!(outcome, Err(Errno::INTR))).unwrap_or(Err(Errno::INTR))
}

/// Takes the result of a function of libc that gives -1 and sets `errno` when it fails.
pub fn check(result: i64) -> Result<usize> {
    // SAFETY: the location is this thread's.
    result.try_into().map_err(|_| Errno::from_raw_os_error(unsafe { *libc::__errno_location() }))
}

pub fn process_id() -> Result<u32> {
    id(libc::SYS_getpid)
}

pub fn parent_id() -> Result<u32> {
    id(libc::SYS_getppid)
}

pub fn thread_id() -> Result<u32> {
    id(libc::SYS_gettid)
}

/// libc and rustix expect no failure here, and would give the number of an error as an id.
fn id(call: libc::c_long) -> Result<u32> {
    // SAFETY: these calls take no arguments.
    retry(|| check(unsafe { libc::syscall(call) })).map(|id| id as u32)
}
