//! How a process finds its job's folder, and the names of the files there.

use alloc::vec::Vec;
use core::ffi::CStr;
use core::fmt::{self, Write};

use rustix::fd::OwnedFd;
use rustix::fs::{self, FlockOperation, Mode, OFlags};
use rustix::io::Errno;

use crate::system_call::retry;

/// Holds `STATE/NAME`, the job's folder. Nested jobs are siblings, so that they can share a stats file by hard link,
/// and are named innermost first: `STATE/INNER,OUTER`.
pub const VARIABLE: &CStr = c"GPUALLOC_JOB";
/// Set when no call sites are wanted.
pub const NO_STACKS_VARIABLE: &CStr = c"GPUALLOC_NO_STACKS";
/// Set when no categories or modules are wanted.
pub const NO_CATEGORIES_VARIABLE: &CStr = c"GPUALLOC_NO_CATEGORIES";
/// Set when no search for keepers is wanted.
pub const NO_KEEPERS_VARIABLE: &CStr = c"GPUALLOC_NO_KEEPERS";

/// A file that is there as long as no process has been missed. Removing it works even on a full disk.
pub const WHOLE: &str = "whole";
pub const FILE_PREFIX: &str = "process-";
/// Before a stats file's name: an empty file that is locked in its place, where the stats file is a hard link. On gVisor's
/// overlay a lock does not show through one.
pub const LOCK_PREFIX: &str = "lock-";
pub const TALLY_PREFIX: &str = "device-";

/// The name of a stats file, unique on the machine and never 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token(pub u64);

impl fmt::Display for Token {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{FILE_PREFIX}{:016x}", self.0)
    }
}

/// The name of a device's tally.
pub struct TallyName(pub [u8; 16]);

impl fmt::Display for TallyName {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{TALLY_PREFIX}{:032x}", u128::from_be_bytes(self.0))
    }
}

#[derive(Clone, Copy)]
pub struct Folder<'a> {
    /// The folder that holds all jobs, with its final slash.
    state: &'a [u8],
    name: &'a [u8],
}

/// The folders that a value of [`VARIABLE`] names, innermost first.
pub fn folders(variable: &[u8]) -> impl Iterator<Item = Folder<'_>> + Clone {
    let (state, names) = variable.split_at(variable.iter().rposition(|&byte| byte == b'/').map_or(0, |at| at + 1));
    names.split(|&byte| byte == b',').map(move |name| Folder { state, name })
}

impl Folder<'_> {
    /// None if there is no memory for it.
    pub(crate) fn path(self, file: impl fmt::Display) -> Option<Path> {
        const LONGEST_FILE_NAME: usize = 64;
        let mut path = Path(Vec::new());
        path.0.try_reserve_exact(self.state.len() + self.name.len() + LONGEST_FILE_NAME).ok()?;
        path.0.extend_from_slice(self.state);
        path.0.extend_from_slice(self.name);
        write!(path, "/{file}\0").ok()?;
        Some(path)
    }

    /// Tells the job that a process of it goes uncounted. That may be for lack of memory, so this needs none.
    pub fn mark_incomplete(self) {
        let mut path = [0; libc::PATH_MAX as usize];
        let bytes = [self.state, self.name, b"/", WHOLE.as_bytes()].into_iter().flatten();
        path.iter_mut().zip(bytes).for_each(|(slot, &byte)| *slot = byte);
        if let Ok(path) = CStr::from_bytes_until_nul(&path) {
            let _ = retry(|| fs::unlink(path));
        }
    }

    /// Whether a stats file's process has ended, or runs another program. None if the system does not say. It never waits.
    pub(crate) fn has_ended(self, token: Token) -> Option<bool> {
        let lock = |file: OwnedFd| retry(|| fs::flock(&file, FlockOperation::NonBlockingLockShared));
        let is_unlocked = |path: Path| match path.open(OFlags::RDONLY).and_then(lock) {
            Ok(()) | Err(Errno::NOENT) => Some(true),
            Err(Errno::WOULDBLOCK) => Some(false),
            Err(_) => None,
        };
        Some(is_unlocked(self.path(token)?)? && is_unlocked(self.lock_path(token)?)?)
    }

    pub(crate) fn lock_path(self, token: Token) -> Option<Path> {
        self.path(format_args!("{LOCK_PREFIX}{token}"))
    }
}

/// For files that may not be what their name says.
pub(crate) const SAFELY: OFlags = OFlags::CLOEXEC.union(OFlags::NOFOLLOW).union(OFlags::NONBLOCK);

pub(crate) struct Path(Vec<u8>);

impl Path {
    pub fn as_c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.0).unwrap_or_default()
    }

    /// A file that this makes is for its user alone.
    pub fn open(&self, flags: OFlags) -> Result<OwnedFd, Errno> {
        retry(|| fs::open(self.as_c_str(), flags | SAFELY, Mode::RUSR | Mode::WUSR))
    }
}

impl Write for Path {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.extend_from_slice(text.as_bytes());
        Ok(())
    }
}
