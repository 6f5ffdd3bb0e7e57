//! How a process finds its job's folder, and the names of the files there.

use alloc::vec::Vec;
use core::ffi::CStr;
use core::fmt::{self, Write};

use rustix::fs::{self, FlockOperation, Mode, OFlags};
use rustix::io::Errno;

/// Holds `STATE/NAME`, the job's folder. Nested jobs are siblings, so that they can share a segment by hard link,
/// and are named innermost first: `STATE/INNER,OUTER`.
pub const VARIABLE: &CStr = c"GPUALLOC_JOB";
/// Set when no call sites are wanted.
pub const NO_STACKS_VARIABLE: &CStr = c"GPUALLOC_NO_STACKS";
/// Set when no categories or modules are wanted.
pub const NO_CATEGORIES_VARIABLE: &CStr = c"GPUALLOC_NO_CATEGORIES";

/// Where launchers put a process's rank. The innermost launcher's comes first: torchrun can run under Slurm or MPI,
/// and MPI under Slurm.
pub const RANK_VARIABLES: [&CStr; 6] =
    [c"RANK", c"OMPI_COMM_WORLD_RANK", c"MV2_COMM_WORLD_RANK", c"PMI_RANK", c"PMIX_RANK", c"SLURM_PROCID"];

/// A file that is there as long as no process has been missed. Removing it works even on a full disk.
pub const WHOLE: &str = "whole";
pub const SEGMENT_PREFIX: &str = "process-";
/// Before a segment's name: an empty file that is locked in its place, where the segment is a hard link. On gVisor's
/// overlay a lock does not show through one.
pub const LOCK_PREFIX: &str = "lock-";
pub const TALLY_PREFIX: &str = "device-";

/// The name of a segment, unique on the machine and never 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token(pub u64);

impl fmt::Display for Token {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{SEGMENT_PREFIX}{:016x}", self.0)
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
    /// With its final slash.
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

    /// Tells the job that a process of it goes uncounted.
    pub fn mark_incomplete(self) {
        if let Some(path) = self.path(WHOLE) {
            let _ = fs::unlink(path.as_c_str());
        }
    }

    /// Whether a segment's process has ended, or runs another program. It never waits.
    pub(crate) fn has_ended(self, token: Token) -> bool {
        let is_unlocked = |path: Path| match fs::open(path.as_c_str(), OFlags::RDONLY | SAFELY, Mode::empty()) {
            Ok(file) => fs::flock(file, FlockOperation::NonBlockingLockShared).is_ok(),
            Err(error) => error == Errno::NOENT,
        };
        self.path(token).is_some_and(is_unlocked) && self.lock_path(token).is_some_and(is_unlocked)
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
}

impl Write for Path {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.extend_from_slice(text.as_bytes());
        Ok(())
    }
}
