//! The folders that take a program's writes, and what of them the next program sees.

use std::collections::{BTreeSet, VecDeque};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::process::{getegid, geteuid};

use super::places::{self, entries, is_real_folder};
use super::{caches, remove_tree};

/// Where scripts put their downloads, within the folder that they run in.
const DOWNLOAD_FOLDERS: [&str; 7] = ["data", "dataset", "datasets", "downloads", "cache", ".cache", "hf_cache"];
/// The working folder may hold a data set of millions of files.
const MOST_ENTRIES_SEARCHED: usize = 5000;

#[derive(Clone)]
pub struct Overlay {
    /// The real folder, and where the overlay is mounted.
    pub lower: PathBuf,
    pub upper: PathBuf,
    pub work: PathBuf,
}

#[derive(Clone)]
pub struct Overlays {
    all: Vec<Overlay>,
    /// New files in these outlast a program.
    kept: Vec<PathBuf>,
    /// In a user namespace the kernel cannot copy a folder of another user or group into the upper layer, and so
    /// refuses every write beneath it. These are put there beforehand.
    foreign: BTreeSet<PathBuf>,
}

impl Overlays {
    pub fn plan(places: &BTreeSet<PathBuf>, scratch: &Path) -> Self {
        let overlay = |(number, lower): (usize, PathBuf)| Overlay {
            lower,
            upper: scratch.join(format!("upper-{number}")),
            work: scratch.join(format!("work-{number}")),
        };
        let here = places::working_folder();
        let kept = caches::real_folders().chain(DOWNLOAD_FOLDERS.map(|name| here.join(name)));
        let nearby = places.iter().cloned().chain(subfolders(&here));
        Self {
            all: places::to_overlay(places).into_iter().enumerate().map(overlay).collect(),
            // A project that lies within a cache must still start afresh.
            kept: kept.map(|folder| resolved(&folder)).filter(|folder| !here.starts_with(folder)).collect(),
            foreign: nearby.flat_map(|folder| foreign_ancestors(&folder)).collect(),
        }
    }

    pub fn all(&self) -> &[Overlay] {
        &self.all
    }

    pub fn cover(&self, path: &Path) -> bool {
        self.all.iter().any(|overlay| resolved(path).starts_with(&overlay.lower))
    }

    /// Readies them for a program. One that found an earlier one's checkpoint would resume from it, or refuse to start.
    pub fn clear(&self) -> io::Result<()> {
        for Overlay { lower, upper, work } in &self.all {
            remove_tree(work);
            fs::create_dir(work)?;
            self.forget_changes(upper, lower, false);
            make_like(upper, lower)?;
            for folder in &self.foreign {
                if let Ok(within) = folder.strip_prefix(lower) {
                    make_like(&upper.join(within), folder)?;
                }
            }
        }
        Ok(())
    }

    /// Removes from `upper` all but the new files of caches. `real` is the folder that it lies over.
    fn forget_changes(&self, upper: &Path, real: &Path, is_kept: bool) {
        let _ = fs::set_permissions(upper, Permissions::from_mode(0o700));
        // These would go on hiding or replacing the real folder's files.
        for name in ["user.overlay.opaque", "trusted.overlay.opaque", "trusted.overlay.redirect"] {
            let _ = rustix::fs::lremovexattr(upper, name);
        }
        for entry in fs::read_dir(upper).into_iter().flatten().flatten() {
            let (path, real) = (entry.path(), real.join(entry.file_name()));
            let is_new = fs::symlink_metadata(&real).is_err();
            let is_bytecode = entry.file_name() == "__pycache__" && real.parent().is_some_and(Path::is_dir);
            let is_kept = is_kept || is_bytecode || self.kept.contains(&real);
            if is_real_folder(&path) && (is_new || is_real_folder(&real)) {
                self.forget_changes(&path, &real, is_kept);
                if !(is_kept && is_new) {
                    let _ = fs::remove_dir(path);
                }
            } else if !(is_kept && is_new) || entry.file_type().is_ok_and(|kind| kind.is_char_device()) {
                remove_tree(&path);
            }
        }
    }
}

fn make_like(folder: &Path, real: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    fs::set_permissions(folder, Permissions::from_mode(fs::metadata(real).map_or(0, |found| found.mode()) | 0o700))
}

/// With its links followed, as far as it exists.
fn resolved(path: &Path) -> PathBuf {
    let resolve = |start: &Path| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?));
    path.ancestors().find_map(resolve).unwrap_or_else(|| path.to_owned())
}

/// The nearest first.
fn subfolders(top: &Path) -> Vec<PathBuf> {
    let (mut found, mut pending, mut left) = (Vec::new(), VecDeque::from([top.to_owned()]), MOST_ENTRIES_SEARCHED);
    while let Some(folder) = pending.pop_front() {
        let inside: Vec<PathBuf> = entries(&folder).take(left).collect();
        left -= inside.len();
        pending.extend(inside.into_iter().filter(|path| is_real_folder(path)));
        found.push(folder);
    }
    found
}

fn foreign_ancestors(folder: &Path) -> Vec<PathBuf> {
    let own = (geteuid().as_raw(), getegid().as_raw());
    let is_foreign = |folder: &&Path| fs::metadata(folder).is_ok_and(|found| (found.uid(), found.gid()) != own);
    folder.ancestors().filter(is_foreign).map(Path::to_owned).collect()
}
