//! gpualloc's side. It trusts nothing that it reads, since the program can scribble on its segment.
//!
//! Files are read and never mapped, so that truncating one cannot raise SIGBUS here.

mod copy;
mod decode;
mod image;
mod snapshot;
mod timeline;

use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::{FlockOperation, Mode, OFlags};
pub use snapshot::*;
pub use timeline::Timeline;

use crate::job::SAFELY;
use crate::layout::tally;

pub struct SegmentFile(File);

impl SegmentFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        open_plain(path).map(Self)
    }

    /// Whether its process has ended, or runs another program. A zombie has ended, and a stopped process has not.
    pub fn has_ended(&self) -> bool {
        rustix::fs::flock(&self.0, FlockOperation::NonBlockingLockShared).is_ok()
    }

    /// Everything in the segment, with each book as it was at one instant.
    pub fn snapshot(&self) -> io::Result<Snapshot> {
        decode::everything(&copy::whole(&self.0)?)
    }

    /// The process, its devices and each book's totals, for a few small reads.
    pub fn totals(&self) -> io::Result<Snapshot> {
        decode::totals(&self.0)
    }
}

/// The peak in a tally, and when it was reached.
pub fn tally_peak(path: &Path) -> io::Result<(u64, u64)> {
    let file = open_plain(path)?;
    Ok((image::read(&file, tally::PEAK_BYTES)?, image::read(&file, tally::PEAK_AT_NS)?))
}

fn open_plain(path: &Path) -> io::Result<File> {
    let file = File::from(rustix::fs::open(path, OFlags::RDONLY | SAFELY, Mode::empty())?);
    if file.metadata()?.is_file() { Ok(file) } else { Err(image::damaged("it is not a plain file")) }
}
