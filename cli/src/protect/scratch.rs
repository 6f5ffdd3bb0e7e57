//! A private folder for what is thrown away.

use std::env;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use rustix::fs::{Access, FlockOperation, flock};
use rustix::process::geteuid;

use super::places::{TEMPORARY, entries, is_real_folder};
use crate::system::folders;

const PREFIX: &str = "gpualloc-scratch-";
const LINK: &str = "s";
/// A folder that has just been made is not locked yet.
const GRACE: Duration = Duration::from_secs(60);

/// It is removed when dropped, or by the next one if its process is killed.
pub struct Scratch {
    path: PathBuf,
    /// Another one, with a short path, that holds only a link to this one.
    shortcut: Option<Box<Self>>,
    _lock: File,
}

impl Scratch {
    /// One in each usable place, made on demand. A checkpoint can be larger than memory, so a folder in memory serves
    /// only where there is no disk, and a small one, as a container's `/dev/shm` is, never does.
    pub(super) fn candidates() -> impl Iterator<Item = Self> {
        let cache = folders::cache_candidates().into_iter().take(1);
        let parents = [env::temp_dir(), "/var/tmp".into()].into_iter().chain(cache);
        let parents = parents.chain([folders::SHARED_MEMORY.into()]).filter_map(|parent| parent.canonicalize().ok());
        let is_usable = |parent: &PathBuf| rustix::fs::access(parent, Access::WRITE_OK).is_ok();
        let is_memory =
            |parent: &PathBuf| rustix::fs::statfs(parent).is_ok_and(|disk| disk.f_type == libc::TMPFS_MAGIC);
        let (mut in_memory, on_disk): (Vec<_>, Vec<_>) = parents.filter(is_usable).partition(is_memory);
        in_memory.retain(|parent| on_disk.is_empty() && folders::is_roomy(parent));
        on_disk.into_iter().chain(in_memory).filter_map(|parent| Self::create_in(&parent).ok())
    }

    fn create_in(parent: &Path) -> Result<Self> {
        remove_leftovers(parent);
        let private = Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(parent)?;
        let lock = File::open(folder.path())?;
        flock(&lock, FlockOperation::LockShared)?;
        Ok(Self { path: folder.keep(), shortcut: None, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A path to it that is short enough for the Unix sockets that programs make in `$TMPDIR`, whose paths can have
    /// 107 bytes. The folder stays where it is, since the user may have chosen that disk for its room.
    pub(super) fn short_path(&mut self) -> PathBuf {
        let is_short = TEMPORARY.iter().any(|parent| self.path.parent() == Some(parent.as_ref()));
        if !is_short && self.shortcut.is_none() {
            let mut folders = TEMPORARY.iter().filter_map(|parent| Self::create_in(parent.as_ref()).ok());
            self.shortcut = folders.find(|folder| symlink(&self.path, folder.path.join(LINK)).is_ok()).map(Box::new);
        }
        self.shortcut.as_ref().map_or_else(|| self.path.clone(), |folder| folder.path.join(LINK))
    }

    /// For a process that ends without dropping it.
    pub fn remove(&self) {
        remove_tree(&self.path);
        self.shortcut.iter().for_each(|folder| folder.remove());
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.remove();
    }
}

fn remove_leftovers(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let is_old_and_ours = |found: fs::Metadata| {
            let age = found.modified().ok().and_then(|at| at.elapsed().ok());
            found.is_dir() && found.uid() == geteuid().as_raw() && age > Some(GRACE)
        };
        let is_unlocked = |folder: File| flock(folder, FlockOperation::NonBlockingLockExclusive).is_ok();
        if entry.file_name().to_str().is_some_and(|name| name.starts_with(PREFIX))
            && entry.metadata().is_ok_and(is_old_and_ours)
            && File::open(entry.path()).is_ok_and(is_unlocked)
        {
            remove_tree(&entry.path());
        }
    }
}

/// Removes a file or a folder, even one that forbids it, as an overlay's work folder does. It follows no link.
pub fn remove_tree(path: &Path) {
    if !is_real_folder(path) {
        let _ = fs::remove_file(path);
    } else if fs::remove_dir_all(path).is_err() {
        let _ = fs::set_permissions(path, Permissions::from_mode(0o700));
        entries(path).for_each(|inside| remove_tree(&inside));
        let _ = fs::remove_dir(path);
    }
}
