//! The files as the program sees them: the real ones, with its changes laid over them.
//!
//! Every path here is absolute and has no link or `..` in it. Nothing here writes outside the layer.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rustix::fs::Access;
use rustix::io::Errno;
use walkdir::WalkDir;

use crate::machine::queue;
use crate::protect::layer::Layer;
use crate::protect::places::{entries, is_real_folder};
use crate::protect::scratch::remove_tree;

/// Where the truth about a path is.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Source {
    /// The program has not changed it.
    Real,
    /// It is a real folder in which the program has made or removed something.
    Both,
    /// If the layer has nothing there, then it has been deleted.
    Layer,
    /// It is one of the real files that the program may change.
    Shared,
}

pub type Changes = HashMap<PathBuf, Source>;

pub struct View {
    pub layer: Layer,
    shared: Vec<PathBuf>,
    queue: Option<PathBuf>,
    /// Those that are `Both` or `Layer`. The latter holds for all beneath the path too.
    changed: Changes,
    /// The folders that [`Self::listing`] has filled with stand-ins.
    listed: HashSet<PathBuf>,
}

impl View {
    /// It starts with what the layer has kept from an earlier program.
    pub fn new(layer: Layer, shared: Vec<PathBuf>, queue: Option<PathBuf>) -> Self {
        let mut view = Self { layer, shared, queue, changed: HashMap::new(), listed: HashSet::new() };
        for kept in WalkDir::new(view.layer.root()).into_iter().flatten() {
            let Some(path) = view.layer.name_of(kept.path()) else { continue };
            if view.source(&path) == Source::Real && !is_real_folder(&path) {
                let _ = view.mark_replaced(&path);
            }
        }
        view
    }

    /// For [`Self::rewind`].
    pub fn changes(&self) -> Changes {
        self.changed.clone()
    }

    /// Once the layer has been brought back to when it had those changes.
    pub fn rewind(&mut self, changes: &Changes) {
        *self = Self::new(self.layer.clone(), self.shared.clone(), self.queue.clone());
        self.changed.extend(changes.clone());
    }

    pub fn source(&self, path: &Path) -> Source {
        let is_claim = path.parent() == self.queue.as_deref() && path.file_name().is_some_and(queue::is_claim);
        if is_claim || self.shared.iter().any(|folder| path.starts_with(folder)) {
            Source::Shared
        } else if path.ancestors().any(|folder| self.changed.get(folder) == Some(&Source::Layer)) {
            Source::Layer
        } else {
            self.changed.get(path).copied().unwrap_or(Source::Real)
        }
    }

    /// The file that holds what the program sees at `path`.
    pub fn locate(&self, path: &Path) -> PathBuf {
        if self.source(path) == Source::Layer { self.layer.path_of(path) } else { path.to_owned() }
    }

    pub fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        fs::symlink_metadata(self.locate(path))
    }

    /// Hides the real file at `path`, if any, and gives the place where the program's own goes.
    pub fn vacate(&mut self, path: &Path) -> io::Result<PathBuf> {
        if self.is_real(path) {
            remove_tree(&self.layer.path_of(path));
            self.mark_replaced(path)?;
        }
        Ok(self.locate(path))
    }

    /// Gives a file or folder with the content of `path`, which may be changed.
    pub fn writable(&mut self, path: &Path) -> io::Result<PathBuf> {
        if self.is_real(path) {
            if self.layer.root().starts_with(path) {
                return Err(Errno::BUSY.into());
            }
            fs::create_dir_all(self.layer.path_of(path.parent().unwrap_or(path)))?;
            self.copy(path)?;
            self.mark_replaced(path)?;
        }
        Ok(self.locate(path))
    }

    /// What the user could not do to the real files fails here too.
    pub fn check_may_write(&self, path: &Path) -> io::Result<()> {
        match rustix::fs::access(self.locate(path), Access::WRITE_OK) {
            Err(Errno::ROFS) => Ok(()),
            allowed => Ok(allowed?),
        }
    }

    /// A folder whose entries have the names and types of those that the program sees in `folder`.
    ///
    /// The kernel lists one folder at a time, so each real entry gets an empty stand-in in the layer.
    pub fn listing(&mut self, folder: &Path) -> io::Result<PathBuf> {
        if self.source(folder) != Source::Both {
            return Ok(self.locate(folder));
        }
        if !self.listed.contains(folder) {
            for entry in fs::read_dir(folder)?.flatten() {
                let stand_in = self.layer.path_of(&entry.path());
                match entry.file_type()? {
                    _ if self.changed.contains_key(&entry.path()) || stand_in.is_symlink() => {}
                    kind if kind.is_dir() => fs::create_dir_all(stand_in)?,
                    kind if kind.is_symlink() => symlink(".", stand_in)?,
                    _ => drop(File::create(stand_in)?),
                }
            }
            self.listed.insert(folder.to_owned());
        }
        Ok(self.layer.path_of(folder))
    }

    /// Leaves only the program's own files in the layer.
    pub fn remove_stand_ins(&mut self) {
        for folder in std::mem::take(&mut self.listed) {
            for path in entries(&self.layer.path_of(&folder)) {
                if self.layer.name_of(&path).is_some_and(|name| self.source(&name) != Source::Layer) {
                    let _ = fs::remove_file(path);
                }
            }
        }
    }

    pub fn is_real(&self, path: &Path) -> bool {
        matches!(self.source(path), Source::Real | Source::Both)
    }

    fn mark_replaced(&mut self, path: &Path) -> io::Result<()> {
        let folder = path.parent().ok_or(Errno::BUSY)?;
        fs::create_dir_all(self.layer.path_of(folder))?;
        self.changed.extend([(folder.to_owned(), Source::Both), (path.to_owned(), Source::Layer)]);
        Ok(())
    }

    /// Puts into the layer whatever at or beneath `path` is still real.
    fn copy(&self, path: &Path) -> io::Result<()> {
        let (found, copy) = (fs::symlink_metadata(path)?, self.layer.path_of(path));
        if found.is_dir() {
            fs::create_dir_all(&copy)?;
            let mut inside = entries(path).filter(|inside| self.source(inside) != Source::Layer);
            return inside.try_for_each(|inside| self.copy(&inside));
        }
        if !(found.is_file() || found.is_symlink()) {
            return Err(Errno::XDEV.into());
        }
        self.layer.check_room_for(path, found.len())?;
        remove_tree(&copy);
        if found.is_symlink() {
            return symlink(fs::read_link(path)?, copy);
        }
        let copied = fs::copy(path, &copy).and_then(|_| File::open(&copy)?.set_modified(found.modified()?));
        copied.inspect_err(|_| remove_tree(&copy))
    }
}
