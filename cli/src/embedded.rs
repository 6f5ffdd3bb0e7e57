//! Unpacks the libraries that the binary carries, to where the loader can use them.

use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::fs::StatVfsMountFlags;

use crate::folders;

/// A cdylib that `build.rs` built.
pub struct Library {
    pub bytes: &'static [u8],
    /// Of the content, so that versions of gpualloc never share a file.
    pub hash: &'static str,
}

/// The [`Library`] of a crate, by its name with underscores.
#[macro_export]
macro_rules! embedded_library {
    ($name:literal) => {
        $crate::embedded::Library {
            bytes: include_bytes!(concat!(env!("OUT_DIR"), "/lib", $name, ".so")),
            hash: env!(concat!("HASH_", $name)),
        }
    };
}

/// Calls `fill` on a private folder called `name` in the first cache where that works, and returns the folder.
pub fn unpack(name: &str, fill: impl Fn(&Path) -> Result<()>) -> Result<PathBuf> {
    let mut reasons = Vec::new();
    for cache in folders::cache_candidates() {
        match loadable(cache, name).and_then(|folder| fill(&folder).map(|()| folder)) {
            Ok(folder) => return Ok(folder),
            Err(reason) => reasons.push(format!("{reason:#}")),
        }
    }
    Err(anyhow!("nowhere to unpack gpualloc's libraries (set XDG_CACHE_HOME): {}", reasons.join("; ")))
}

fn loadable(cache: PathBuf, name: &str) -> Result<PathBuf> {
    // The loader splits its variables at these, or expands them, and has no way to quote.
    let splits = cache.as_os_str().as_bytes().iter().any(|byte| b" :;$".contains(byte));
    ensure!(!splits, "{} cannot be named in LD_PRELOAD", cache.display());
    let folder = folders::private(folders::private(cache)?.join(name))?;
    let noexec = rustix::fs::statvfs(&folder)?.f_flag.contains(StatVfsMountFlags::NOEXEC);
    ensure!(!noexec, "{} is mounted noexec", folder.display());
    Ok(folder)
}

/// Gives `path` this content. It is replaced by rename, since running programs may have it mapped.
pub fn place(path: &Path, bytes: &[u8]) -> Result<()> {
    if fs::read(path).is_ok_and(|present| present == bytes) {
        return Ok(());
    }
    let write = || -> Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().context("it has no folder")?)?;
        file.write_all(bytes)?;
        file.persist(path)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
