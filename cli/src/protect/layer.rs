//! The folder that takes a program's writes. The file that the program calls `/a/b` is `a/b` in it.

use std::fs::{self, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};

use gpualloc_report::text::Size;
use walkdir::WalkDir;

use super::caches;
use super::notices::Notices;
use super::places::{self, entries, is_real_folder, resolved};
use super::scratch::remove_tree;

/// Copying a file of this size takes long enough to be worth a notice.
const LARGE_BYTES: u64 = 64 << 20;
pub const MORE_ROOM: &str = "set TMPDIR to a folder on a larger disk";
/// With these, an overlay's folder hides or replaces the real one's files.
pub const OVERLAY_MARKS: [&str; 3] = ["user.overlay.opaque", "trusted.overlay.opaque", "trusted.overlay.redirect"];

#[derive(Clone)]
pub struct Layer {
    root: PathBuf,
    /// New files in these outlast a program.
    downloads: Vec<PathBuf>,
    notices: Notices,
}

impl Layer {
    pub fn new(root: PathBuf, notices: Notices) -> Self {
        let here = places::working_folder();
        let downloads = caches::download_folders();
        // A project that lies within a cache must still start afresh.
        let downloads = downloads.map(|folder| resolved(&folder)).filter(|folder| !here.starts_with(folder)).collect();
        Self { root, downloads, notices }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Where in the layer the program's `path` is.
    pub fn path_of(&self, path: &Path) -> PathBuf {
        self.root.components().chain(path.components().skip(1)).collect()
    }

    /// What the program calls a path within the layer.
    pub fn name_of(&self, path: &Path) -> Option<PathBuf> {
        Some(Path::new("/").join(path.strip_prefix(&self.root).ok()?))
    }

    /// Call it before the real file at `path` is copied here. One that cannot fit must not fill the disk first.
    pub fn check_room_for(&self, path: &Path, size_bytes: u64) -> io::Result<()> {
        if size_bytes < LARGE_BYTES {
            return Ok(());
        }
        let (file, free_bytes) = (format!("{} ({})", path.display(), Size(size_bytes)), self.free_bytes()?);
        let way_out = "a file that is opened only for reading, as by np.memmap(…, mode='r'), needs no copy";
        if size_bytes > free_bytes {
            self.notices.add(format_args!(
                "{file} must be copied before the program may change it, but the scratch layer has only {} free; \
                 {MORE_ROOM}; {way_out}",
                Size(free_bytes)
            ));
            return Err(io::Error::from_raw_os_error(libc::ENOSPC));
        }
        self.notices.add(format_args!("copying {file}, so that the program may change it; {way_out}"));
        Ok(())
    }

    pub fn free_bytes(&self) -> io::Result<u64> {
        Ok(rustix::fs::statvfs(&self.root).map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize))?)
    }

    /// The files that the program wrote, by its names for them. Downloads come last, and bytecode is left out.
    pub fn written(&self) -> Vec<PathBuf> {
        let files = WalkDir::new(&self.root).sort_by_file_name().into_iter().flatten();
        let files = files.filter(|entry| entry.file_type().is_file());
        let names = files.filter_map(|file| self.name_of(file.path()).filter(|name| !is_plain_copy(file.path(), name)));
        let names = names.filter(|name| !name.parent().is_some_and(|folder| folder.ends_with("__pycache__")));
        let is_download = |name: &PathBuf| self.downloads.iter().any(|folder| name.starts_with(folder));
        let (downloads, others): (Vec<_>, Vec<_>) = names.partition(is_download);
        [others, downloads].concat()
    }

    /// Readies it for a program. One that found an earlier one's checkpoint would resume from it, or refuse to start.
    pub fn clear(&self) -> io::Result<()> {
        fs::create_dir_all(&self.root)?;
        self.forget_changes(&self.root, "/".as_ref(), false);
        Ok(())
    }

    /// Whether a path within the layer is bytecode, a new download or a large plain copy. Those serve later programs too.
    pub fn is_lasting(&self, path: &Path) -> bool {
        let Some(real) = self.name_of(path) else { return false };
        let is_download = || self.downloads.iter().any(|folder| real.starts_with(folder));
        let is_new_file = || path.symlink_metadata().is_ok_and(|it| it.is_file() || it.is_symlink()) && !real.exists();
        is_bytecode(&real) || (is_download() && is_new_file()) || is_large_plain_copy(path, &real)
    }

    /// Removes from `folder` all but new downloads and large copies. `real` is the folder that it lies over.
    fn forget_changes(&self, folder: &Path, real: &Path, is_kept: bool) {
        let _ = fs::set_permissions(folder, Permissions::from_mode(0o700));
        for name in OVERLAY_MARKS {
            let _ = rustix::fs::lremovexattr(folder, name);
        }
        for path in entries(folder) {
            let real = real.join(path.file_name().unwrap_or_default());
            let is_new = fs::symlink_metadata(&real).is_err();
            let is_kept = is_kept || is_bytecode(&real) || self.downloads.contains(&real);
            let marks_deletion = fs::symlink_metadata(&path).is_ok_and(|found| found.file_type().is_char_device());
            if is_real_folder(&path) && (is_new || is_real_folder(&real)) {
                self.forget_changes(&path, &real, is_kept);
                if !(is_kept && is_new) {
                    let _ = fs::remove_dir(path);
                }
            } else if marks_deletion || !((is_kept && is_new) || is_large_plain_copy(&path, &real)) {
                remove_tree(&path);
            }
        }
    }
}

fn is_bytecode(folder: &Path) -> bool {
    folder.ends_with("__pycache__") && folder.parent().is_some_and(Path::is_dir)
}

/// A copy starts with its original's time, so one that still has it was opened for writing and never written.
fn is_plain_copy(copy: &Path, real: &Path) -> bool {
    let facts = |found: Metadata| (found.len(), found.permissions(), found.modified().ok());
    let [copy, real] = [copy, real].map(|path| fs::symlink_metadata(path).ok().map(facts));
    copy.is_some() && copy == real
}

fn is_large_plain_copy(copy: &Path, real: &Path) -> bool {
    fs::metadata(real).is_ok_and(|found| found.len() >= LARGE_BYTES) && is_plain_copy(copy, real)
}
