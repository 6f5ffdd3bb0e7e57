//! Opening, removing, renaming and linking in the program's view, each with the kernel's own errors.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use libc::c_int;
use rustix::fs::{CWD, RenameFlags};
use rustix::io::Errno;

use super::view::View;

pub fn opens_for_writing(flags: c_int) -> bool {
    flags & libc::O_PATH == 0 && flags & (libc::O_ACCMODE | libc::O_TRUNC) != libc::O_RDONLY
}

impl View {
    /// Readies a real `path` to be opened with `flags`. If they would change anything, it is in the layer afterwards.
    pub fn prepare_open(&mut self, path: &Path, flags: c_int) -> io::Result<()> {
        let has = |wanted| flags & wanted == wanted && flags & libc::O_PATH == 0;
        match fs::symlink_metadata(path) {
            // Its users all know another way, since not every file system has it.
            _ if has(libc::O_TMPFILE) => Err(Errno::OPNOTSUPP.into()),
            Err(_) if has(libc::O_CREAT) => self.make_way(path).map(drop),
            Err(error) => Err(error),
            Ok(_) if has(libc::O_CREAT | libc::O_EXCL) => Err(Errno::EXIST.into()),
            Ok(found) if found.is_file() && opens_for_writing(flags) => {
                self.check_may_write(path)?;
                if !has(libc::O_TRUNC) {
                    return self.writable(path).map(drop);
                }
                File::create(self.vacate(path)?)?.set_permissions(found.permissions())
            }
            Ok(_) => Ok(()),
        }
    }

    /// Gives the place where a new file at `path` is to be made.
    pub fn make_way(&mut self, path: &Path) -> io::Result<PathBuf> {
        match self.metadata(path) {
            Ok(_) => Err(Errno::EXIST.into()),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            Err(_) => self.check_may_write(folder_of(path)).and_then(|()| self.vacate(path)),
        }
    }

    pub fn remove(&mut self, path: &Path, as_folder: bool) -> io::Result<()> {
        if !self.is_real(path) {
            return if as_folder { fs::remove_dir(self.locate(path)) } else { fs::remove_file(self.locate(path)) };
        }
        self.check_may_remove(path, as_folder)?;
        self.vacate(path).map(drop)
    }

    pub fn rename(&mut self, from: &Path, to: &Path, flags: RenameFlags) -> io::Result<()> {
        let (is_folder, is_taken) = (self.metadata(from)?.is_dir(), self.metadata(to).is_ok());
        let is_exchange = flags.contains(RenameFlags::EXCHANGE);
        if is_taken && flags.contains(RenameFlags::NOREPLACE) {
            return Err(Errno::EXIST.into());
        } else if to.starts_with(from) {
            return if to == from { Ok(()) } else { Err(Errno::INVAL.into()) };
        } else if is_taken && !is_exchange {
            self.check_may_remove(to, is_folder)?;
        }
        self.check_may_write(folder_of(from))?;
        self.check_may_write(folder_of(to))?;
        let from = self.writable(from)?;
        let to = if is_exchange { self.writable(to)? } else { self.vacate(to)? };
        Ok(rustix::fs::renameat_with(CWD, from, CWD, to, flags)?)
    }

    /// A link to the real file would let the program change it by its new name.
    pub fn link(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        if self.metadata(from)?.is_dir() {
            return Err(Errno::PERM.into());
        }
        let to = self.make_way(to)?;
        fs::hard_link(self.writable(from)?, to)
    }

    fn check_may_remove(&mut self, path: &Path, as_folder: bool) -> io::Result<()> {
        match (self.metadata(path)?.is_dir(), as_folder) {
            (true, false) => Err(Errno::ISDIR.into()),
            (false, true) => Err(Errno::NOTDIR.into()),
            (true, true) if fs::read_dir(self.listing(path)?)?.next().is_some() => Err(Errno::NOTEMPTY.into()),
            _ => self.check_may_write(folder_of(path)),
        }
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}
