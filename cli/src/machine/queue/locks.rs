//! Locks that belong to an open file. Unlike with `flock`, asking about one takes nothing, and only a process that may
//! write to a file can lock it for writing.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

/// A start and a length in bytes.
type Span = (i64, i64);

pub const WHOLE_FILE: Span = (0, 0);

/// It fails at once if another lock is in the way.
pub fn take(file: impl AsFd, kind: i32, span: Span) -> io::Result<()> {
    call(file, libc::F_OFD_SETLK, kind, span).map(drop)
}

/// A lock that would be in the way of this one, if there is any.
pub fn in_the_way(file: impl AsFd, kind: i32, span: Span) -> io::Result<Option<libc::flock>> {
    Ok(Some(call(file, libc::F_OFD_GETLK, kind, span)?).filter(|lock| i32::from(lock.l_type) != libc::F_UNLCK))
}

fn call(file: impl AsFd, command: i32, kind: i32, (l_start, l_len): Span) -> io::Result<libc::flock> {
    let mut lock = libc::flock { l_type: kind as i16, l_whence: 0, l_start, l_len, l_pid: 0 };
    // SAFETY: the descriptor is open, and these commands take a `flock`.
    match unsafe { libc::fcntl(file.as_fd().as_raw_fd(), command, &mut lock) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(lock),
    }
}
