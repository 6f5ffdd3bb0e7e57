//! Does an overlay's work where there can be none: gpualloc serves each system call that meets a changed file.
//!
//! A call that touches nothing changed, and changes nothing, is left to the kernel. So is any that is not understood,
//! and the guard behind this then refuses it if it writes.

mod edits;
mod lookup;
mod repeat;
mod table;
mod view;

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use libc::c_int;
use rustix::fs::RenameFlags;
use rustix::io::Errno;

use self::edits::opens_for_writing;
use self::lookup::Found;
use self::repeat::repeat;
pub use self::table::traps;
use self::table::{Action, Buffer, Follow, Name};
use self::view::Source;
pub use self::view::{Changes, View};
use super::notices::Notices;
use super::supervisor::{Call, Reply};
use crate::system::arch::path_calls;

pub struct Redirect {
    pub view: View,
    pub notices: Notices,
}

impl Redirect {
    pub fn answer(&mut self, call: &Call) -> io::Result<Reply> {
        let Some((name, action)) = table::describe(call.number) else {
            return if call.number == libc::SYS_getcwd { self.working_folder(call) } else { self.bind(call) };
        };
        let follow = match action {
            Action::Read(follow, _) | Action::Change(follow, _) => follow,
            Action::Attributes { follow, .. } | Action::Link { follow, .. } => follow,
            Action::Open if !open_follows(open_arguments(call).0) => Follow::Never,
            Action::Open | Action::ChangeFolder => Follow::Always,
            Action::Create(_) | Action::Remove | Action::Rename { .. } => Follow::Never,
        };
        let Some(found) = self.find(call, name, follow, &action) else { return Ok(Reply::Proceed) };
        let (found, done) = (found?, |()| Reply::Value(0));
        let (path, source) = (&found.path, self.view.source(&found.path));
        match action {
            Action::Rename { to } | Action::Link { to, .. } => {
                let to = self.find(call, to, Follow::Never, &action).unwrap_or(Err(Errno::XDEV.into()))?.path;
                let flags = if call.number == libc::SYS_renameat2 { call.integer(4) as u32 } else { 0 };
                match action {
                    Action::Link { .. } => self.view.link(path, &to).map(done),
                    _ => self.view.rename(path, &to, RenameFlags::from_bits_retain(flags)).map(done),
                }
            }
            _ if source == Source::Shared && found.is_plain => Ok(Reply::Proceed),
            Action::Open => self.open(call, &found),
            Action::Read(_, buffer @ Buffer::Status { .. }) if source == Source::Both => {
                // Python finds a new module only if its folder's time has changed.
                repeat(call, name, &buffer, path, Some(&self.view.layer.path_of(path)))
            }
            // Where the guard is a read-only mount, the kernel would say that nothing can be written.
            Action::Read(_, ref buffer) if !found.is_plain || matches!(buffer, Buffer::None) => {
                repeat(call, name, buffer, &self.view.locate(path), None)
            }
            Action::Read(..) => Ok(Reply::Proceed),
            Action::Create(buffer) => repeat(call, name, &buffer, &self.view.make_way(path)?, None),
            // A folder is not worth copying for its permissions or times.
            Action::Change(..) if self.view.is_real(path) && self.view.metadata(path)?.is_dir() => {
                if call.number == libc::SYS_truncate { Err(Errno::ISDIR.into()) } else { Ok(Reply::Value(0)) }
            }
            Action::Change(_, buffer) => repeat(call, name, &buffer, &self.view.writable(path)?, None),
            Action::Attributes { writes: false, .. } if found.is_plain => Ok(Reply::Proceed),
            Action::Attributes { .. } => self.view.metadata(path).and(Err(Errno::OPNOTSUPP.into())),
            Action::Remove => {
                let by_flag = call.number == libc::SYS_unlinkat && call.integer(2) & libc::AT_REMOVEDIR != 0;
                self.view.remove(path, by_flag || call.number == path_calls::SYS_rmdir).map(done)
            }
            // sim/preload/src/redirected.rs spares most programs this call, which no other process can make for them.
            Action::ChangeFolder => {
                if source == Source::Layer && self.view.metadata(path)?.is_dir() {
                    self.cannot_serve("enter the new folder", path, "make it beforehand");
                }
                Ok(Reply::Proceed)
            }
        }
    }

    /// None if the kernel is to judge it.
    fn find(&self, call: &Call, name: Name, follow: Follow, action: &Action) -> Option<io::Result<Found>> {
        let (folder, text) = match name {
            Name::Path(argument) => (libc::AT_FDCWD, call.text(argument).ok().filter(|text| !text.is_empty())?),
            Name::At(argument) => (call.integer(argument), call.text(argument + 1).ok()?),
            Name::Descriptor(_) => (call.integer(0), Default::default()),
        };
        if text.is_empty() {
            let is_about_file = matches!(action, Action::Read(_, Buffer::Status { .. }))
                || matches!(action, Action::Change(..) | Action::Attributes { .. });
            return self.find_descriptor(call, folder).filter(|_| is_about_file).map(Ok);
        }
        let follows = match follow {
            Follow::ByFlag { argument, flag, if_set } => (call.integer(argument) & flag != 0) == if_set,
            follow => matches!(follow, Follow::Always),
        };
        // `name/` and `name/.` stand for the folder that `name` is or leads to.
        let ends_as_folder = [&b"/"[..], b"/."].iter().any(|end| text.as_bytes().ends_with(end));
        let is_folder = ends_as_folder && matches!(action, Action::Read(..) | Action::Change(..) | Action::Open);
        let start = if Path::new(&text).is_absolute() { "/".into() } else { call.path_of(folder)? };
        let found = lookup::find(&self.view, &start, text.as_ref(), follows || is_folder).transpose()?;
        Some(found.and_then(|found| match is_folder && !self.view.metadata(&found.path)?.is_dir() {
            true => Err(Errno::NOTDIR.into()),
            false => Ok(found),
        }))
    }

    /// None if the descriptor is of the very file that a call should read or change.
    fn find_descriptor(&self, call: &Call, descriptor: c_int) -> Option<Found> {
        let path = call.path_of(descriptor).filter(|path| !super::places::is_kernels(path))?;
        match self.view.layer.name_of(&path) {
            Some(path) => self.view.is_real(&path).then_some(Found { path, is_plain: false }),
            None => Some(Found { path, is_plain: true }),
        }
    }

    fn open(&mut self, call: &Call, Found { path, is_plain }: &Found) -> io::Result<Reply> {
        let (flags, mode) = open_arguments(call);
        let changes = opens_for_writing(flags) || flags & libc::O_CREAT != 0;
        if changes && self.view.is_real(path) {
            self.view.prepare_open(path, flags)?;
        }
        let source = self.view.source(path);
        if self.view.is_real(path) && opens_for_writing(flags) && path != Path::new("/dev/null") {
            let kind = self.view.metadata(path)?.file_type();
            if kind.is_dir() {
                return Err(Errno::ISDIR.into());
            } else if kind.is_fifo() {
                self.cannot_serve("write to the named pipe", path, "pass it a descriptor of the pipe");
            }
            return Ok(Reply::Proceed);
        } else if source == Source::Real && *is_plain {
            return Ok(Reply::Proceed);
        }
        // The kernel hands over no descriptor that is only a path, but one for reading does all that it would.
        Ok(if flags & libc::O_PATH != 0 {
            let flags = flags & (libc::O_DIRECTORY | libc::O_CLOEXEC) | libc::O_NOFOLLOW | libc::O_NONBLOCK;
            Reply::Open { path: self.view.locate(path), flags, mode }
        } else {
            Reply::Open { path: self.view.listing(path)?, flags: flags | libc::O_NOFOLLOW, mode }
        })
    }

    fn working_folder(&self, call: &Call) -> io::Result<Reply> {
        let Some(name) = call.path_of(libc::AT_FDCWD).and_then(|path| self.view.layer.name_of(&path)) else {
            return Ok(Reply::Proceed);
        };
        let text = [name.components().as_path().to_owned().into_os_string().into_vec(), vec![0]].concat();
        let size = text.len() as u64;
        if size > call.arguments[1] {
            return Err(Errno::RANGE.into());
        }
        call.write(call.arguments[0], text).map(|()| Reply::Value(size as i64))
    }

    /// Only the socket's owner can bind it, so all that can be done is to say why that fails.
    fn bind(&self, call: &Call) -> io::Result<Reply> {
        let size = (call.integer(2) as usize).min(size_of::<libc::sockaddr_un>());
        let address = call.read(call.arguments[1], size).unwrap_or_default();
        let name = address.strip_prefix(&(libc::AF_UNIX as u16).to_ne_bytes()).unwrap_or_default();
        let name = Path::new(OsStr::from_bytes(name.split(|&byte| byte == 0).next().unwrap_or_default()));
        if let Some(start) = call.path_of(libc::AT_FDCWD).filter(|_| !name.as_os_str().is_empty())
            && let Ok(Some(Found { path, .. })) = lookup::find(&self.view, &start, name, false)
            && self.view.source(&path) != Source::Shared
        {
            self.cannot_serve("make the socket", &path, "let it use $TMPDIR");
            return Err(Errno::ACCESS.into());
        }
        Ok(Reply::Proceed)
    }

    fn cannot_serve(&self, what: &str, path: &Path, way_out: &str) {
        self.notices.add(format_args!(
            "the program cannot {what} {} while your files are protected; {way_out}, or use --no-protect",
            path.display()
        ));
    }
}

/// The flags and the mode of a call that opens a file.
pub fn open_arguments(call: &Call) -> (c_int, u32) {
    match call.number {
        path_calls::SYS_creat => (libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC, call.integer(1) as u32),
        path_calls::SYS_open => (call.integer(1), call.integer(2) as u32),
        _ => (call.integer(2), call.integer(3) as u32),
    }
}

fn open_follows(flags: c_int) -> bool {
    const ONLY_NEW: c_int = libc::O_CREAT | libc::O_EXCL;
    flags & libc::O_NOFOLLOW == 0 && flags & ONLY_NEW != ONLY_NEW
}
