//! Where gpualloc keeps files, and the check that nobody else can reach into them.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{self, Path, PathBuf};
use std::{env, io};

use anyhow::{Context, Result, bail};
use rustix::process::geteuid;

pub const SHARED_MEMORY: &str = "/dev/shm";

/// A container's `/dev/shm` is 64 MB, and NCCL needs all of it.
const SMALL_SHARED_MEMORY_BYTES: u64 = 256 << 20;

/// The folder for this user's live state, made if need be.
pub fn state() -> Result<PathBuf> {
    if let Some(chosen) = chosen_state()? {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&chosen);
        made.with_context(|| format!("cannot use GPUALLOC_DIR={}", chosen.display()))?;
        return Ok(chosen);
    }
    let own = |parent: &Path| private(parent.join(own_name()));
    let folder = if is_roomy(SHARED_MEMORY.as_ref()) { own(SHARED_MEMORY.as_ref()).ok() } else { None };
    folder.map_or_else(|| own(&env::temp_dir()), Ok).context("no folder for live state (set GPUALLOC_DIR to one)")
}

/// For a file system in memory.
pub fn is_roomy(folder: &Path) -> bool {
    rustix::fs::statvfs(folder)
        .is_ok_and(|disk| disk.f_blocks.saturating_mul(disk.f_frsize) >= SMALL_SHARED_MEMORY_BYTES)
}

/// Every existing folder that may hold live state which this user may see: root sees everyone's.
pub fn all_state() -> Result<Vec<PathBuf>> {
    if let Some(chosen) = chosen_state()? {
        return Ok(vec![chosen]);
    }
    let mut parents = vec![PathBuf::from(SHARED_MEMORY), PathBuf::from("/tmp"), env::temp_dir()];
    parents.sort();
    parents.dedup();
    let entries = parents.iter().filter_map(|parent| fs::read_dir(parent).ok()).flatten().flatten();
    let visible = entries.filter(|entry| {
        let uid = entry.file_name().to_str().and_then(|name| name.strip_prefix("gpualloc-")?.parse::<u32>().ok());
        let genuine = entry.metadata().is_ok_and(|found| found.is_dir() && Some(found.uid()) == uid);
        genuine && (geteuid().is_root() || uid == Some(geteuid().as_raw()))
    });
    Ok(visible.map(|entry| entry.path()).collect())
}

fn chosen_state() -> Result<Option<PathBuf>> {
    let chosen = env::var_os("GPUALLOC_DIR").filter(|value| !value.is_empty());
    chosen.map(path::absolute).transpose().context("cannot resolve GPUALLOC_DIR")
}

/// Places for unpacked libraries, best first. They may not exist yet.
pub fn cache_candidates() -> Vec<PathBuf> {
    let absolute = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")));
    let shared = [env::temp_dir(), "/tmp".into(), "/var/tmp".into(), SHARED_MEMORY.into()];
    cache.map(|cache| cache.join("gpualloc")).into_iter().chain(shared.map(|parent| parent.join(own_name()))).collect()
}

fn own_name() -> String {
    format!("gpualloc-{}", geteuid().as_raw())
}

/// Makes `folder`, or accepts it if it is a real folder of this user's that no one else can write to.
pub fn private(folder: PathBuf) -> Result<PathBuf> {
    match DirBuilder::new().recursive(true).mode(0o700).create(&folder) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
            return Err(error).with_context(|| format!("cannot make {}", folder.display()));
        }
        _ => {}
    }
    let found = fs::symlink_metadata(&folder).with_context(|| format!("cannot inspect {}", folder.display()))?;
    if !found.is_dir() || found.uid() != geteuid().as_raw() || found.mode() & 0o022 != 0 {
        bail!("{} is not a private folder of this user", folder.display());
    }
    Ok(folder)
}
