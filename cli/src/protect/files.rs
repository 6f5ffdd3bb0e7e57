//! Sends a program's writes to a layer that is thrown away, by the best method that the machine allows.

use std::ffi::OsString;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use libc::c_long;
use rustix::fs::OFlags;

use super::layer::Layer;
use super::notices::Notices;
use super::overlays::Overlays;
use super::redirect::{self, Changes, Redirect, View};
use super::rewind::{Snapshot, Tree};
use super::supervisor::{Call, Reply, Trap};
use super::{namespace, places, rules};
use crate::system::arch::path_calls;
use crate::system::protected;

#[derive(Clone)]
pub enum Method {
    /// The kernel does it. All that has no overlay is mounted read-only.
    Overlays(Overlays),
    /// gpualloc does it. Landlock refuses the writes that get past, and so do read-only mounts where those are allowed.
    Redirect { has_mounts: bool },
}

impl Method {
    /// None unless the working folder and all storage can have one, and `layer` is on a file system that can hold it.
    pub fn overlays(command: &[OsString], layer: &Layer) -> Option<Self> {
        let overlays = Overlays::plan(&places::likely_written(command), layer);
        let is_ready = overlays.cover(&places::working_folder()) && overlays.make_folders().is_ok();
        Some(Self::Overlays(overlays)).filter(|method| is_ready && method.can_enter())
    }

    pub fn redirect() -> Option<Self> {
        let with_mounts = Some(Self::Redirect { has_mounts: true }).filter(Self::can_enter);
        with_mounts.or_else(|| rules::are_supported().then_some(Self::Redirect { has_mounts: false }))
    }

    pub fn name(&self) -> &'static str {
        if matches!(self, Self::Overlays(_)) { "overlay" } else { "redirect" }
    }

    pub fn traps(&self) -> Vec<(c_long, Trap)> {
        let for_writing = |argument| Trap::IfAnyBit { argument, bits: libc::O_ACCMODE as u32 };
        match self {
            Self::Overlays(_) => vec![(path_calls::SYS_open, for_writing(1)), (libc::SYS_openat, for_writing(2))],
            Self::Redirect { .. } => redirect::traps().collect(),
        }
    }

    /// Makes `command` start under this method. Call it, and start the command, while this process has one thread.
    pub fn add_to(&self, command: &mut Command, shared: Vec<PathBuf>, also_allowed: Vec<PathBuf>) {
        let method = self.clone();
        let enter = move || {
            // An overlay may come to hide them.
            let opened: Vec<_> = also_allowed.iter().flat_map(|folder| namespace::open(folder)).collect();
            let mut allowed = match &method {
                Self::Overlays(overlays) => namespace::enter(&overlays.all, &shared)?,
                Self::Redirect { has_mounts: true } => namespace::enter(&[], &shared)?,
                Self::Redirect { has_mounts: false } => shared.clone(),
            };
            allowed.extend(opened.iter().map(|folder| namespace::name_of(folder).into()));
            // Mounts need it too, since one that appears later, as an automounter's does, is not read-only.
            let is_needed = matches!(method, Self::Redirect { has_mounts: false });
            if is_needed || rules::are_supported() { rules::restrict_writes_to(&allowed) } else { Ok(()) }
        };
        // SAFETY: the parent has one thread, so the child may allocate and take locks.
        unsafe { command.pre_exec(enter) };
    }

    /// Only trying tells: a machine may allow the namespace and then refuse the mounts.
    fn can_enter(&self) -> bool {
        let mut probe = Command::new("/proc/self/exe");
        probe.arg("--version").stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        self.add_to(&mut probe, Vec::new(), Vec::new());
        // The status is lost where SIGCHLD is ignored, but a start is proof enough.
        probe.spawn().is_ok_and(|mut child| child.wait().map_or(true, |status| status.success()))
    }
}

/// Answers the calls that [`Method::traps`] stops, for one program.
pub struct FileCalls {
    layer: Layer,
    shared: Vec<PathBuf>,
    queue: Option<PathBuf>,
    /// None with overlays.
    redirect: Option<Redirect>,
}

/// The layer at one moment.
pub struct SavedLayer {
    snapshot: Snapshot,
    changes: Changes,
}

impl FileCalls {
    pub fn new(method: &Method, layer: Layer, shared: &[PathBuf], queue: Option<&Path>, notices: Notices) -> Self {
        let shared: Vec<PathBuf> = shared.iter().map(|folder| places::resolved(folder)).collect();
        let queue = queue.map(places::resolved);
        let redirect = matches!(method, Method::Redirect { .. })
            .then(|| Redirect { view: View::new(layer.clone(), shared.clone(), queue.clone()), notices });
        Self { layer, shared, queue, redirect }
    }

    pub fn answer(&mut self, call: &Call) -> io::Result<Reply> {
        let is_open = matches!(call.number, path_calls::SYS_open | libc::SYS_openat);
        let flags = OFlags::from_bits_retain(redirect::open_arguments(call).0 as u32);
        let asks_for_queue = is_open && flags.contains(protected::REAL_FOLDER);
        match (&mut self.redirect, self.queue.clone()) {
            (_, Some(path)) if asks_for_queue && opened_file(call).is_some_and(|(asked, _)| asked == path) => {
                Ok(Reply::Open { path, flags: libc::O_DIRECTORY | libc::O_CLOEXEC, mode: 0 })
            }
            (Some(redirect), _) => redirect.answer(call),
            (None, _) => self.check_room(call).map(|()| Reply::Proceed),
        }
    }

    /// An overlay copies a file as soon as it is opened for writing, in silence, and until the disk is full.
    fn check_room(&self, call: &Call) -> io::Result<()> {
        let needs_content = redirect::open_arguments(call).0 & (libc::O_TRUNC | libc::O_EXCL) == 0;
        let Some((path, found)) = needs_content.then(|| opened_file(call)).flatten() else { return Ok(()) };
        let is_shared = self.shared.iter().any(|folder| path.starts_with(folder));
        if found.is_file() && !is_shared && path.exists() && !self.layer.path_of(&path).exists() {
            self.layer.check_room_for(&path, found.len())?;
        }
        Ok(())
    }

    /// For when the program has ended or is paused.
    pub fn finish(&mut self) {
        self.redirect.iter_mut().for_each(|redirect| redirect.view.remove_stand_ins());
    }

    pub fn save(&mut self) -> Option<SavedLayer> {
        self.finish();
        let snapshot = Tree { root: self.layer.root(), is_lasting: &|path| self.layer.is_lasting(path) }.snapshot()?;
        Some(SavedLayer { snapshot, changes: self.redirect.as_ref().map(|it| it.view.changes()).unwrap_or_default() })
    }

    /// Gives whether the paused process `pid` sees its files as they were.
    pub fn rewind(&mut self, pid: u32, to: &SavedLayer) -> bool {
        self.finish();
        let tree = Tree { root: self.layer.root(), is_lasting: &|path| self.layer.is_lasting(path) };
        let Some(Redirect { view, .. }) = &mut self.redirect else {
            return tree.rewind_overlay(format!("/proc/{pid}/root").as_ref(), &to.snapshot);
        };
        let is_back = tree.rewind(&to.snapshot);
        view.rewind(&to.changes);
        is_back
    }
}

/// The file that a call is about to open, found among the caller's own mounts.
fn opened_file(call: &Call) -> Option<(PathBuf, fs::Metadata)> {
    let is_at = call.number == libc::SYS_openat;
    let path = PathBuf::from(call.text(usize::from(is_at)).ok()?);
    let path = match path.strip_prefix("/") {
        Ok(from_root) => Path::new(&format!("/proc/{}/root", call.thread)).join(from_root),
        Err(_) => call.link_to(if is_at { call.integer(0) } else { libc::AT_FDCWD }).join(path),
    };
    let file = fs::File::options().read(true).custom_flags(libc::O_PATH).open(path).ok()?;
    let name = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok().filter(|name| name.is_absolute())?;
    Some((name, file.metadata().ok()?))
}
