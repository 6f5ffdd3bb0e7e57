//! The overlays through which the kernel sends a program's writes to the layer.

use std::collections::{BTreeSet, VecDeque};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::process::{getegid, geteuid};

use super::layer::Layer;
use super::places::{self, entries, is_real_folder, resolved};
use super::scratch::remove_tree;

/// The working folder may hold a data set of millions of files.
const MOST_ENTRIES_SEARCHED: usize = 5000;

#[derive(Clone)]
pub struct Overlay {
    /// The real folder, and where the overlay is mounted.
    pub lower: PathBuf,
    pub upper: PathBuf,
    pub work: PathBuf,
}

#[derive(Clone, Default)]
pub struct Overlays {
    pub all: Vec<Overlay>,
    /// In a user namespace the kernel cannot copy a folder of another user or group into the upper layer, and so
    /// refuses every write beneath it. These are put there beforehand.
    foreign: BTreeSet<PathBuf>,
}

impl Overlays {
    pub fn plan(places: &BTreeSet<PathBuf>, layer: &Layer) -> Self {
        let overlay = |(number, lower): (usize, PathBuf)| Overlay {
            upper: layer.path_of(&lower),
            work: layer.root().with_file_name(format!("work-{number}")),
            lower,
        };
        let nearby = places.iter().cloned().chain(subfolders(&places::working_folder()));
        Self {
            all: places::to_overlay(places).into_iter().enumerate().map(overlay).collect(),
            foreign: nearby.flat_map(|folder| foreign_ancestors(&folder)).collect(),
        }
    }

    pub fn cover(&self, path: &Path) -> bool {
        let path = resolved(path);
        self.all.iter().any(|overlay| path.starts_with(&overlay.lower))
    }

    /// Each mount needs them anew.
    pub fn make_folders(&self) -> io::Result<()> {
        for Overlay { lower, upper, work } in &self.all {
            remove_tree(work);
            fs::create_dir(work)?;
            make_like(upper, lower)?;
            for folder in &self.foreign {
                if let Ok(within) = folder.strip_prefix(lower) {
                    make_like(&upper.join(within), folder)?;
                }
            }
        }
        Ok(())
    }
}

fn make_like(folder: &Path, real: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    fs::set_permissions(folder, Permissions::from_mode(fs::metadata(real).map_or(0, |found| found.mode()) | 0o700))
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
