//! How a gpualloc that is itself part of a protected run reaches the real files that it needs.

use std::env;
use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{Mode, OFlags};

/// Set to `overlay` or `redirect` in a program whose files are protected. sim/preload and sim/python read it too.
pub const METHOD_VARIABLE: &str = "GPUALLOC_PROTECTED";
/// Names a file of paths, each ended by a zero byte. The outer run saves those files for real when it ends.
pub const OUTPUTS_VARIABLE: &str = "GPUALLOC_PROTECTED_OUTPUTS";
/// No kernel accepts these together, so they can mean a request to the outer run.
pub const REAL_FOLDER: OFlags = OFlags::RDWR.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

pub fn is_inside() -> bool {
    env::var_os(METHOD_VARIABLE).is_some()
}

pub fn keep_output(path: &Path) {
    if let Some(list) = env::var_os(OUTPUTS_VARIABLE) {
        let entry = [path.as_os_str().as_bytes(), b"\0"].concat();
        let _ = File::options().create(true).append(true).open(list).and_then(|mut list| list.write_all(&entry));
    }
}

/// The locks on claims do not show through an overlay, and a claim that was made in one would bind nobody.
pub fn open_real_queue(folder: &Path) -> Option<OwnedFd> {
    is_inside().then(|| rustix::fs::open(folder, REAL_FOLDER, Mode::empty()).ok()).flatten()
}
