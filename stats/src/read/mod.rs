//! gpualloc's side. It trusts nothing that it reads, since the program can scribble on its stats file.
//!
//! Files are read and never mapped, so that truncating one cannot raise SIGBUS here.

mod copy;
mod decode;
mod image;
mod names;
mod searches;
mod snapshot;
mod timeline;

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, Mode, OFlags};
pub use searches::{Keeper, KeptSite, Search};
pub use snapshot::*;
pub use timeline::Timeline;

use crate::job::{LOCK_PREFIX, SAFELY};
use crate::layout::tally;

pub struct StatsReader {
    file: File,
    /// Only the process of a nested job has one.
    lock: Option<File>,
}

impl StatsReader {
    pub fn open(path: &Path) -> io::Result<Self> {
        let lock = match open_plain(&lock_path(path)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            opened => Some(opened?),
        };
        Ok(Self { file: open_plain(path)?, lock })
    }

    pub fn remove(path: &Path) -> io::Result<()> {
        std::fs::remove_file(path).inspect(|()| _ = std::fs::remove_file(lock_path(path)))
    }

    /// Asks the process to search for keepers at its next operation. `number` must differ from the last one.
    pub fn ask_for_keepers(path: &Path, number: u64) -> io::Result<()> {
        let file = File::from(rustix::fs::open(path, OFlags::WRONLY | SAFELY, Mode::empty())?);
        file.write_all_at(&number.to_ne_bytes(), 8 * crate::field!(Header.keepers_asked) as u64)
    }

    /// Whether its process has ended, or runs another program. A zombie has ended, and a stopped process has not.
    pub fn has_ended(&self) -> bool {
        rustix::fs::flock(self.lock.as_ref().unwrap_or(&self.file), FlockOperation::NonBlockingLockShared).is_ok()
    }

    /// Everything in the stats file, with each counter set as it was at one instant.
    pub fn snapshot(&self) -> io::Result<Snapshot> {
        decode::everything(&copy::whole(&self.file)?)
    }

    /// The process, its devices and each counter set's totals, for a few small reads.
    pub fn totals(&self) -> io::Result<Snapshot> {
        decode::totals(&self.file)
    }
}

/// The peak in a tally, and when it was reached.
pub fn tally_peak(path: &Path) -> io::Result<(u64, u64)> {
    let file = open_plain(path)?;
    Ok((image::read(&file, tally::PEAK_BYTES)?, image::read(&file, tally::PEAK_AT_NS)?))
}

fn lock_path(stats: &Path) -> PathBuf {
    let mut name = std::ffi::OsString::from(LOCK_PREFIX);
    name.extend(stats.file_name());
    stats.with_file_name(name)
}

fn open_plain(path: &Path) -> io::Result<File> {
    let file = File::from(rustix::fs::open(path, OFlags::RDONLY | SAFELY, Mode::empty())?);
    if file.metadata()?.is_file() { Ok(file) } else { Err(image::damaged("it is not a plain file")) }
}
