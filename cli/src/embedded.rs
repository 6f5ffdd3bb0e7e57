//! Unpacks the libraries that the binary carries, to where the loader can use them.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::fs::StatVfsMountFlags;

use crate::system::folders;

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
    let is_there = || has_content(path, bytes).unwrap_or(false);
    if is_there() {
        return Ok(());
    }
    let write = || -> Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().context("it has no folder")?)?;
        file.write_all(bytes)?;
        // Another run may have just put it there, and would take a new file for the loss of its own.
        if let Err(refused) = file.persist_noclobber(path)
            && !is_there()
        {
            refused.file.persist(path)?;
        }
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Every run asks this, and reading the file into a buffer would cost it a page fault for each page.
fn has_content(path: &Path, bytes: &[u8]) -> io::Result<bool> {
    // SAFETY: these files are replaced by rename, and never written in place.
    Ok(*unsafe { memmap2::MmapOptions::new().populate().map(&File::open(path)?) }? == *bytes)
}

/// An unpacked library that must stay in place, since the loader opens it anew for each program.
pub struct Unpacked {
    pub path: PathBuf,
    bytes: &'static [u8],
    /// While it is open, no later file can get its inode number.
    file: File,
}

impl Unpacked {
    pub fn open(path: PathBuf, bytes: &'static [u8]) -> Result<Self> {
        let file = File::open(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self { path, bytes, file })
    }

    /// False if it has been removed or replaced, even if an equal file is there now.
    pub fn is_intact(&self) -> bool {
        let (Ok(held), Ok(found)) = (self.file.metadata(), fs::metadata(&self.path)) else { return false };
        (found.dev(), found.ino(), found.len()) == (held.dev(), held.ino(), self.bytes.len() as u64)
    }

    pub fn restore(&mut self) -> Result<()> {
        // As in `loadable`: another user may have made these folders meanwhile.
        let folders: Vec<&Path> = self.path.ancestors().skip(1).take(2).collect();
        folders.into_iter().rev().try_for_each(|folder| folders::private(folder.to_owned()).map(drop))?;
        place(&self.path, self.bytes)?;
        *self = Self::open(self.path.clone(), self.bytes)?;
        Ok(())
    }
}
