//! Takes back what has been written since some moment, while the program stays alive and keeps its layer.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

/// A snapshot is kept in memory, and is compared after each try.
const MOST_BYTES: u64 = 16 << 20;

#[derive(PartialEq)]
enum Content {
    Folder,
    File(Vec<u8>),
    Link(PathBuf),
}

impl Content {
    /// None for anything else, or too large.
    fn read(path: &Path) -> Option<Self> {
        match fs::symlink_metadata(path).ok()? {
            found if found.is_dir() => Some(Self::Folder),
            found if found.is_symlink() => fs::read_link(path).ok().map(Self::Link),
            found if found.is_file() && found.len() <= MOST_BYTES => fs::read(path).ok().map(Self::File),
            _ => None,
        }
    }

    fn write(&self, path: &Path) -> io::Result<()> {
        match self {
            Self::Folder => fs::create_dir(path),
            Self::File(bytes) => fs::write(path, bytes),
            Self::Link(target) => symlink(target, path),
        }
    }
}

/// A folder of the program's writes.
pub struct Tree<'a> {
    pub root: &'a Path,
    /// Says of a path beneath `root` that it stays as it is, with all that it holds.
    pub is_lasting: &'a dyn Fn(&Path) -> bool,
}

/// By the path beneath the tree's root.
pub struct Snapshot(BTreeMap<PathBuf, Content>);

impl Tree<'_> {
    /// Each folder comes before what it holds.
    fn paths(&self) -> Vec<PathBuf> {
        let all = WalkDir::new(self.root).min_depth(1).into_iter();
        let within = |entry: DirEntry| Some(entry.path().strip_prefix(self.root).ok()?.to_owned());
        all.filter_entry(|entry| !(self.is_lasting)(entry.path())).flatten().filter_map(within).collect()
    }

    /// None if it could not be brought back.
    pub fn snapshot(&self) -> Option<Snapshot> {
        let (mut all, mut bytes_left) = (BTreeMap::new(), MOST_BYTES);
        for path in self.paths() {
            let content = Content::read(&self.root.join(&path))?;
            if let Content::File(bytes) = &content {
                bytes_left = bytes_left.checked_sub(bytes.len() as u64)?;
            }
            all.insert(path, content);
        }
        Some(Snapshot(all))
    }

    /// For a tree that may be changed directly. Gives whether it is as it was.
    pub fn rewind(&self, to: &Snapshot) -> bool {
        self.rewind_through(self.root, to, &|_| false)
    }

    /// For an overlay's upper folder, which may be changed only through the `mount`. No change made there uncovers a real
    /// file again, so the program's own must then be the same.
    pub fn rewind_overlay(&self, mount: &Path, to: &Snapshot) -> bool {
        let real = |path: &Path| Path::new("/").join(path);
        let covers_real = |path: &Path| fs::symlink_metadata(real(path)).is_ok();
        let is_as_real = |path: &PathBuf| {
            let own = self.root.join(path);
            let hides = |mark: &&str| rustix::fs::lgetxattr(&own, *mark, &mut [0_u8; 0]).is_ok();
            let is_same = Content::read(&own).is_some_and(|content| Some(content) == Content::read(&real(path)));
            is_same && !super::layer::OVERLAY_MARKS.iter().any(hides)
        };
        let is_own_file = |path: &PathBuf| matches!(to.0.get(path), Some(Content::File(_)));
        self.paths().iter().all(|path| !covers_real(path) || is_own_file(path) || is_as_real(path))
            && self.rewind_through(mount, to, &covers_real)
    }

    fn rewind_through(&self, way: &Path, to: &Snapshot, stays: &dyn Fn(&Path) -> bool) -> bool {
        for path in self.paths().into_iter().rev().filter(|path| !to.0.contains_key(path) && !stays(path)) {
            // A folder that holds something lasting stays.
            if self.root.join(&path).symlink_metadata().is_ok_and(|found| found.is_dir()) {
                let _ = fs::remove_dir(way.join(path));
            } else if fs::remove_file(way.join(path)).is_err() {
                return false;
            }
        }
        to.0.iter().all(|(path, content)| match (Content::read(&self.root.join(path)), content) {
            (Some(now), _) if now == *content => true,
            (Some(Content::File(_)) | None, Content::File(_)) | (None, _) => content.write(&way.join(path)).is_ok(),
            // A write would follow a link, perhaps to a real file.
            _ => false,
        })
    }
}
