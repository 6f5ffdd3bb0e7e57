//! Keeps a simulated program, whose results are junk, from the user's files and caches and from other machines.

mod caches;
mod files;
mod hub;
mod layer;
mod namespace;
mod network;
mod notices;
mod overlays;
mod places;
mod redirect;
mod rewind;
mod rules;
mod scratch;
mod serving;
mod supervisor;
mod written;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::{env, fs};

use anyhow::{Context, Result, bail};

use self::files::{FileCalls, Method};
use self::hub::Gateway;
use self::layer::Layer;
use self::network::ClosedNetwork;
use self::notices::{Notices, Unread};
pub use self::scratch::{Scratch, remove_tree};
pub use self::serving::{Pending, SavedFiles, Serving};
use self::supervisor::{Filter, Handover, Trap};
use crate::machine::queue::Queue;
use crate::simulate::Machine;
use crate::system::protected;

/// Names the folder `SHARED` to sim/preload and sim/python.
const SHARED_VARIABLE: &str = "GPUALLOC_SIM_SCRATCH";
const WEIGHTS_VARIABLE: &str = "GPUALLOC_SIM_WEIGHTS";
/// The part of the scratch folder that the program writes by its real name.
const SHARED: &str = "shared";
const TEMPORARY: &str = "tmp";
const OUTPUTS: &str = "outputs";

/// What the C library calls the errors that overlays cause, which programs print. PyTorch's own writer names none.
const REFUSALS: [&str; 4] =
    ["Read-only file system", "Invalid cross-device link", "Value too large for defined data", "cannot be opened"];
/// A layer with less room than this is as good as full.
const LOW_ROOM_BYTES: u64 = 16 << 20;

#[derive(clap::Args, Clone, Copy, Debug, Default, PartialEq)]
#[group(skip)]
pub struct Flags {
    /// Throw a simulated program's writes away. This is the default
    #[arg(long, overrides_with = "no_protect")]
    protect: bool,
    /// Let a simulated program's writes reach your files, though all that it saves is junk
    #[arg(long)]
    no_protect: bool,
    /// Let a simulated program reach other machines. Without this it can only read from the Hugging Face Hub
    #[arg(long)]
    network: bool,
    /// Really download the weights that a simulated program loads from the Hub. Their shapes are all that it needs
    #[arg(long)]
    weights: bool,
}

impl Flags {
    /// One of those that were given.
    pub fn any(self) -> Option<&'static str> {
        let Self { protect, no_protect, network, weights } = self;
        let flags =
            [(protect, "--protect"), (no_protect, "--no-protect"), (network, "--network"), (weights, "--weights")];
        flags.into_iter().find_map(|(is_given, name)| is_given.then_some(name))
    }

    pub fn protects_files(self) -> bool {
        !self.no_protect
    }
}

pub struct Protection {
    flags: Flags,
    scratch: Scratch,
    layer: Layer,
    /// None if the program's writes are real, or an outer run takes care of them.
    method: Option<Method>,
    /// The program's `TMPDIR`, where sockets could not be made in the user's.
    moved_temporary: Option<PathBuf>,
    can_stop_calls: bool,
    notices: Notices,
    unread: Mutex<Unread>,
}

impl Protection {
    /// The best that this machine allows.
    pub fn prepare(flags: Flags, command: &[OsString]) -> Result<Self> {
        let can_stop_calls = supervisor::is_supported();
        let mut candidates = Scratch::candidates().filter_map(|scratch| Self::new(flags, scratch, can_stop_calls).ok());
        let first = candidates.next().context("nowhere to make a scratch folder (set TMPDIR to a folder of yours)")?;
        if flags.no_protect || protected::is_inside() {
            return Ok(first);
        }
        if let Some(method) = Method::overlays(command, &first.layer) {
            return Ok(first.with(method));
        }
        // The first place is the one that the user chose, so it is given up only where nothing else protects.
        if let Some(method) = can_stop_calls.then(Method::redirect).flatten() {
            return Ok(first.with(method));
        }
        for other in candidates {
            if let Some(method) = Method::overlays(command, &other.layer) {
                return Ok(other.with(method));
            }
        }
        bail!(
            "your files cannot be protected here, since this machine allows neither an overlay in a user namespace nor \
             Landlock (Linux 6.2) with a seccomp listener; with --no-protect the program runs all the same, and may \
             overwrite them with junk"
        )
    }

    fn new(flags: Flags, scratch: Scratch, can_stop_calls: bool) -> Result<Self> {
        let shared = scratch.path().join(SHARED);
        caches::COMPILED.iter().try_for_each(|name| fs::create_dir_all(shared.join("caches").join(name)))?;
        let (notices, unread) = Notices::create(&shared)?;
        let layer = Layer::new(scratch.path().join("layer"), notices.clone());
        layer.clear()?;
        Ok(Self {
            flags,
            scratch,
            layer,
            method: None,
            moved_temporary: None,
            can_stop_calls,
            notices,
            unread: unread.into(),
        })
    }

    fn with(mut self, method: Method) -> Self {
        let is_usable = matches!(&method, Method::Overlays(overlays) if overlays.cover(&env::temp_dir()));
        self.moved_temporary = (!is_usable).then(|| self.scratch.short_path().join(TEMPORARY));
        Self { method: Some(method), ..self }
    }

    pub fn scratch(&self) -> &Scratch {
        &self.scratch
    }

    /// Whether the program's writes go to this one's layer, so that it may run beside another.
    pub fn has_own_layer(&self) -> bool {
        self.method.is_some()
    }

    pub fn free_bytes(&self) -> u64 {
        self.layer.free_bytes().unwrap_or(0)
    }

    /// What a command writes here is there for the next one too.
    pub fn lasting_folder(&self) -> PathBuf {
        self.scratch.path().join(SHARED)
    }

    /// Makes `command` start protected. Its writes to the folders of its `job` and its `machine` are real.
    ///
    /// What an earlier command wrote is forgotten, except for its downloads and caches. Call it, and start the command,
    /// while this process has one thread.
    pub fn apply(&self, command: &mut Command, job: Option<&Path>, machine: &Machine) -> Result<Pending> {
        let shared = self.lasting_folder();
        command.envs(caches::COMPILED.map(|name| (name, shared.join("caches").join(name))));
        command.env(SHARED_VARIABLE, &shared).envs(self.flags.weights.then_some((WEIGHTS_VARIABLE, "1")));
        let mut pending = Pending { temporary: self.scratch.path().join(TEMPORARY), ..Pending::default() };
        let mut traps = Vec::new();
        if let Some(method) = &self.method {
            let files = self.protect_files(method, command, job, machine);
            pending.files = Some(files.with_context(|| format!("cannot write in {}", self.scratch.path().display()))?);
            traps.extend(method.traps());
        }
        if !self.flags.network {
            let network = ClosedNetwork::new(self.notices.clone());
            network.add_to(command);
            pending.network = Some(network);
            traps.extend(network::TRAPS);
            // With no loopback, there is no way to the Hub either.
            pending.gateway = Gateway::bind(self.notices.clone()).ok().inspect(|gateway| gateway.add_to(command));
        }
        if self.can_stop_calls && !traps.is_empty() {
            // What is asked through an `io_uring` passes no filter.
            traps.push((libc::SYS_io_uring_setup, Trap::Missing));
            pending.handover = Some(Handover::arrange(command, Filter::new(traps))?);
        }
        Ok(pending)
    }

    fn protect_files(
        &self,
        method: &Method,
        command: &mut Command,
        job: Option<&Path>,
        machine: &Machine,
    ) -> Result<FileCalls> {
        let [shared, temporary] = [SHARED, TEMPORARY].map(|name| self.scratch.path().join(name));
        remove_tree(&temporary);
        fs::create_dir(&temporary)?;
        self.layer.clear()?;
        if let Method::Overlays(overlays) = method {
            overlays.make_folders()?;
        }
        command.env(protected::METHOD_VARIABLE, method.name()).env(protected::OUTPUTS_VARIABLE, shared.join(OUTPUTS));
        command.envs(self.moved_temporary.iter().map(|moved| ("TMPDIR", moved)));
        let mut real = state_folders(job, machine.folder());
        real.extend([shared, temporary]);
        let queue = Queue::of(Some(machine));
        let queue = queue.existing_folder();
        let calls = FileCalls::new(method, self.layer.clone(), &real, queue, self.notices.clone());
        // The program gets descriptors of files in these from gpualloc.
        let also_allowed = queue.into_iter().chain([self.layer.root()]).map(Path::to_owned).collect();
        method.add_to(command, real, also_allowed);
        Ok(calls)
    }

    /// Those that have come since the last call.
    pub fn notices(&self) -> Vec<String> {
        self.unread.lock().map(|mut unread| unread.take()).unwrap_or_default()
    }

    /// What protection may have had to do with the failure of a program, whose `output` may be unknown.
    pub fn possible_cause(&self, output: Option<&str>) -> Option<String> {
        if self.method.is_some() && self.layer.free_bytes().is_ok_and(|bytes| bytes < LOW_ROOM_BYTES) {
            return Some(format!(
                "the scratch layer in {} is full; {}",
                self.scratch.path().display(),
                layer::MORE_ROOM
            ));
        }
        let shows_refusal = output.is_some_and(|output| REFUSALS.iter().any(|words| output.contains(words)));
        (shows_refusal && matches!(self.method, Some(Method::Overlays(_)))).then(|| {
            "if a write failed: to protect your files, writes are refused in system folders, directly in a folder that \
             has mounts beneath it, and to a file of another user or group; let it write elsewhere, or use --no-protect"
                .to_owned()
        })
    }

    /// Once the program has ended: saves the outputs of gpualloc commands within it, and says what else it wrote.
    pub fn conclude(&self) -> Vec<String> {
        let [shared, temporary] = [SHARED, TEMPORARY].map(|name| self.scratch.path().join(name));
        written::conclude(&self.layer, &shared.join(OUTPUTS), &temporary)
    }
}

/// The folders through which a program speaks to gpualloc: its job's, and its simulated machine's.
fn state_folders(job: Option<&Path>, machine: &Path) -> Vec<PathBuf> {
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
