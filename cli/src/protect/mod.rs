//! Keeps a simulated program, whose results are meaningless, from changing the user's files.
//!
//! Where the program can have mounts of its own, its writes go to overlays and all else is read-only. Where it cannot,
//! Landlock refuses its writes, and its temporary folder and caches are moved to where it may write.

mod caches;
mod namespace;
mod overlays;
mod places;
mod rules;
mod scratch;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, io};

use anyhow::{Context, Result, bail};

use self::overlays::Overlays;
pub use self::scratch::{Scratch, remove_tree};
use crate::system::folders::SHARED_MEMORY;

/// Tells a program how it is protected. sim/preload/src/rename.rs reads it.
const VARIABLE: &str = "GPUALLOC_PROTECTED";
/// In the scratch folder.
const TEMPORARY: &str = "tmp";

/// What the C library calls the errors that protection causes, which programs print.
const REFUSALS: [&str; 4] =
    ["Permission denied", "Read-only file system", "Invalid cross-device link", "Value too large for defined data"];

pub struct Protection {
    scratch: Scratch,
    /// None where there is only Landlock.
    overlays: Option<Overlays>,
    /// The program's `TMPDIR`, where it cannot write to the user's.
    moved_temporary: Option<PathBuf>,
}

impl Protection {
    /// The best that this machine allows. `way_out` tells how to run without any.
    pub fn prepare(command: &[OsString], way_out: &str) -> Result<Self> {
        let places = places::likely_written(command);
        // Not every file system can hold an overlay's changes.
        for scratch in Scratch::candidates() {
            let overlays = Overlays::plan(&places, scratch.path());
            if overlays.clear().is_ok() && can_enter(&overlays) {
                return Ok(Self::new(scratch, Some(overlays)));
            }
        }
        if !rules::are_supported() {
            bail!(
                "your files cannot be protected here, since this machine allows neither an overlay in a user namespace \
                 nor Landlock (Linux 6.2); {way_out}"
            );
        }
        let scratch = Scratch::create()?;
        caches::mirror_into(&scratch.path().join("caches")).context("cannot set up the program's caches")?;
        Ok(Self::new(scratch, None))
    }

    fn new(mut scratch: Scratch, overlays: Option<Overlays>) -> Self {
        let is_writable = overlays.as_ref().is_some_and(|overlays| overlays.cover(&env::temp_dir()));
        let moved_temporary = (!is_writable).then(|| scratch.short_path().join(TEMPORARY));
        Self { scratch, overlays, moved_temporary }
    }

    pub fn scratch(&self) -> &Scratch {
        &self.scratch
    }

    /// Makes `command` start protected. Its writes to the folders `shared` are real, since gpualloc reads them.
    ///
    /// What an earlier command wrote is forgotten, except for its downloads and caches. Call it, and start the command,
    /// while this process has one thread.
    pub fn apply(&self, command: &mut Command, mut shared: Vec<PathBuf>) -> Result<()> {
        let temporary = self.scratch.path().join(TEMPORARY);
        remove_tree(&temporary);
        let cleared = fs::create_dir(&temporary).and_then(|()| self.overlays.iter().try_for_each(Overlays::clear));
        cleared.with_context(|| format!("cannot write in {}", self.scratch.path().display()))?;
        if let Some(moved) = &self.moved_temporary {
            command.env("TMPDIR", moved);
            shared.push(temporary);
        }
        if self.overlays.is_none() {
            let caches = self.scratch.path().join("caches");
            command.envs(caches::variables(&caches));
            shared.push(caches);
            // Data loaders need it, but not at the price of the program's own folder.
            shared.extend((!places::working_folder().starts_with(SHARED_MEMORY)).then(|| SHARED_MEMORY.into()));
        }
        command.env(VARIABLE, if self.allows_writes() { "overlay" } else { "landlock" });
        let overlays = self.overlays.clone();
        let enter = move || match &overlays {
            Some(overlays) => enter_overlays(overlays, &shared),
            None => rules::restrict_writes_to(&shared),
        };
        // SAFETY: the parent has one thread, so the child may allocate and take locks.
        unsafe { command.pre_exec(enter) };
        Ok(())
    }

    /// Whether the program can write as usual, and is not simply refused.
    pub fn allows_writes(&self) -> bool {
        self.overlays.is_some()
    }

    /// Why a write may have failed.
    pub fn limits(&self) -> &'static str {
        if self.allows_writes() {
            "to protect your files, writes are refused in system folders, directly in a folder that has mounts beneath \
             it, and to a file of another user or group"
        } else {
            "this machine allows no overlay in a user namespace, so to protect your files every write outside $TMPDIR, \
             /dev/shm and the caches is refused"
        }
    }
}

/// Whether a program's output tells of an error that protection can cause.
pub fn shows_refusal(output: &str) -> bool {
    // PyTorch's own writer names no cause.
    REFUSALS.iter().any(|words| output.contains(words)) || output.contains("cannot be opened")
}

/// The folders through which a program speaks to gpualloc: its job's, and its simulated machine's.
pub fn shared_folders(job: Option<&Path>, machine: &Path) -> Vec<PathBuf> {
    // Jobs within jobs need the whole of the state folder, but that may be one in which the user keeps files.
    let holds_only_state = |state: &&Path| {
        let is_ours = |name: &str| ["job-", "new-job-", "machine-"].iter().any(|prefix| name.starts_with(prefix));
        fs::read_dir(state).is_ok_and(|entries| entries.flatten().all(|e| e.file_name().to_str().is_some_and(is_ours)))
            && !places::working_folder().starts_with(state)
    };
    let state = job.map(|job| job.parent().filter(holds_only_state).unwrap_or(job));
    let machine = Some(machine).filter(|machine| state.is_none_or(|state| !machine.starts_with(state)));
    state.into_iter().chain(machine).map(Path::to_owned).collect()
}

fn enter_overlays(overlays: &Overlays, shared: &[PathBuf]) -> io::Result<()> {
    let writable = namespace::enter(overlays.all(), shared)?;
    // A mount that appears later, as an automounter's does, is not read-only.
    if rules::are_supported() { rules::restrict_writes_to(&writable) } else { Ok(()) }
}

/// Only trying tells: a machine may allow the namespace and then refuse the mounts.
fn can_enter(overlays: &Overlays) -> bool {
    let overlays = overlays.clone();
    let mut probe = Command::new("/proc/self/exe");
    probe.arg("--version").stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    // SAFETY: this process has one thread, so the child may allocate and take locks.
    let child = unsafe { probe.pre_exec(move || enter_overlays(&overlays, &[])) }.spawn();
    // The status is lost where SIGCHLD is ignored, but a start is proof enough.
    child.is_ok_and(|mut child| child.wait().map_or(true, |status| status.success()))
}
