//! A job's folder. Its `gpualloc run` holds a lock on it, by which others tell that the run is alive.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, File};
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gpualloc_stats::job::{FILE_PREFIX, TallyName, VARIABLE, WHOLE};
use gpualloc_stats::read::{StatsReader, tally_peak};
use rustix::fs::{FlockOperation, flock};
use rustix::process::geteuid;

use super::Description;
use crate::system::folders;

const PREFIX: &str = "job-";
/// A folder has this name until it is filled and locked.
const DRAFT_PREFIX: &str = "new-job-";
const DRAFT_LIFETIME: Duration = Duration::from_secs(600);
/// Only those who can enter the folder can connect to it.
pub(super) const SOCKET: &str = "socket";
const DESCRIPTION: &str = "job.json";
const MOST_DESCRIPTION_BYTES: u64 = 16 << 20;

pub struct Folder {
    path: PathBuf,
    /// Files are reached through it, so that nobody can swap the folder for a link.
    handle: File,
    /// The names of the jobs around this one, as in [`VARIABLE`].
    outer: Option<OsString>,
    /// It listens before the job can be found, so that whoever asks early waits for an answer.
    listener: Mutex<Option<UnixListener>>,
}

impl Folder {
    pub fn create(description: &Description) -> Result<Self> {
        let inherited = env::var_os(variable_name()).map(PathBuf::from);
        let nested = inherited.as_deref().and_then(|outer| outer.parent().zip(outer.file_name()));
        let nested = nested.and_then(|(state, outer)| Self::create_in(state, Some(outer.into()), description).ok());
        nested.map_or_else(|| Self::create_in(&folders::state()?, None, description), Ok)
    }

    fn create_in(state: &Path, outer: Option<OsString>, description: &Description) -> Result<Self> {
        let [draft, path] = [DRAFT_PREFIX, PREFIX].map(|prefix| state.join(format!("{prefix}{}", description.run_id)));
        let create = || -> Result<Self> {
            DirBuilder::new().mode(0o700).create(&draft)?;
            let folder = Self { path: path.clone(), outer, ..Self::open(&draft)? };
            flock(&folder.handle, FlockOperation::LockExclusive)?;
            File::create_new(folder.file(WHOLE))?;
            let text = serde_json::to_vec(description)?;
            let limit = rustix::process::getrlimit(rustix::process::Resource::Fsize).current;
            ensure!(limit.is_none_or(|bytes| bytes >= text.len() as u64), "the limit on file size is too low");
            fs::write(folder.file(DESCRIPTION), text)?;
            let listener = Mutex::new(UnixListener::bind(folder.file(SOCKET)).ok());
            fs::rename(&draft, &path)?;
            Ok(Self { listener, ..folder })
        };
        create()
            .inspect_err(|_| drop(fs::remove_dir_all(&draft)))
            .with_context(|| format!("cannot use {}", state.display()))
    }

    fn open(path: &Path) -> Result<Self> {
        let handle = File::options().read(true).custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW).open(path)?;
        ensure!(geteuid().is_root() || handle.metadata()?.uid() == geteuid().as_raw(), "it is another user's");
        Ok(Self { path: path.to_owned(), handle, outer: None, listener: Mutex::default() })
    }

    /// The jobs in a state folder that this user may read.
    pub(super) fn all_in(state: &Path) -> impl Iterator<Item = Self> + use<> {
        named(state, PREFIX).filter_map(|path| Self::open(&path).ok())
    }

    /// The variable that leads a program here.
    pub fn variable(&self) -> (OsString, OsString) {
        let mut value = self.path.clone().into_os_string();
        if let Some(outer) = &self.outer {
            value.extend([OsStr::new(","), outer]);
        }
        (variable_name().into(), value)
    }

    pub fn take_listener(&self) -> Option<UnixListener> {
        self.listener.lock().ok()?.take()
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn is_nested(&self) -> bool {
        self.outer.is_some()
    }

    /// The path is short, which a socket needs.
    pub(super) fn file(&self, name: impl AsRef<Path>) -> PathBuf {
        Path::new("/proc/self/fd").join(self.handle.as_raw_fd().to_string()).join(name)
    }

    pub(super) fn description(&self) -> Result<Description> {
        Ok(serde_json::from_str(str::from_utf8(&self.read(DESCRIPTION, MOST_DESCRIPTION_BYTES)?)?)?)
    }

    /// The start of a file, which the program may have replaced with a link or a pipe.
    pub(super) fn read(&self, name: &str, most_bytes: u64) -> Result<Vec<u8>> {
        let file =
            File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(self.file(name))?;
        let mut text = Vec::new();
        file.take(most_bytes).read_to_end(&mut text)?;
        Ok(text)
    }

    pub(super) fn stats_file_names(&self) -> impl Iterator<Item = String> + use<> {
        let entries = fs::read_dir(self.file("")).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok()).filter(|name| name.starts_with(FILE_PREFIX))
    }

    /// The job's highest simultaneous sum on a device, and when it was reached.
    pub(super) fn tally_peak(&self, uuid: [u8; 16]) -> Option<(u64, u64)> {
        tally_peak(&self.file(TallyName(uuid).to_string())).ok()
    }

    /// No process has failed to join, and the folder has not been removed.
    pub(super) fn is_whole(&self) -> bool {
        self.path.join(WHOLE).exists()
    }

    /// Its `gpualloc run` is alive, or was killed and has left a process that uses CUDA. Not for the run's own handle.
    pub(super) fn is_in_use(&self) -> bool {
        let runs = |name| StatsReader::open(&self.file(name)).is_ok_and(|stats_file| !stats_file.has_ended());
        flock(&self.handle, FlockOperation::NonBlockingLockShared).is_err() || self.stats_file_names().any(runs)
    }

    /// Readies it for another run, once no process is counting in it.
    pub fn forget_counts(&self) -> Result<()> {
        for entry in fs::read_dir(self.file(""))?.flatten() {
            if ![DESCRIPTION, SOCKET].iter().any(|name| entry.file_name() == *name) {
                fs::remove_file(entry.path())?;
            }
        }
        File::create_new(self.file(WHOLE))?;
        Ok(())
    }

    pub fn remove(&self) {
        let _ = fs::remove_dir_all(&self.path);
    }

    /// Removes what killed runs of this user have left beside this folder.
    pub fn remove_leftovers(&self) {
        let state = self.path.parent().unwrap_or(&self.path);
        let own = |folder: &Self| folder.handle.metadata().is_ok_and(|found| found.uid() == geteuid().as_raw());
        Self::all_in(state).filter(own).filter(|folder| !folder.is_in_use()).for_each(|folder| folder.remove());
        let age = |folder: &Self| folder.handle.metadata().ok()?.modified().ok()?.elapsed().ok();
        let drafts = named(state, DRAFT_PREFIX).filter_map(|path| Self::open(&path).ok()).filter(own);
        drafts.filter(|draft| age(draft) > Some(DRAFT_LIFETIME)).for_each(|draft| draft.remove());
    }
}

fn variable_name() -> &'static OsStr {
    OsStr::from_bytes(VARIABLE.to_bytes())
}

/// The state folder can be one of the user's own, so only names that are surely ours count.
fn named(state: &Path, prefix: &'static str) -> impl Iterator<Item = PathBuf> + use<> {
    let is_ours = move |name: &OsStr| {
        name.as_bytes()
            .strip_prefix(prefix.as_bytes())
            .is_some_and(|id| id.len() == 32 && id.iter().all(u8::is_ascii_hexdigit))
    };
    let entries = fs::read_dir(state).into_iter().flatten().flatten();
    entries.filter(move |entry| is_ours(&entry.file_name())).map(|entry| entry.path())
}
