//! `--simulate`: a machine made of the libraries in sim/, in place of the real one.

mod environment;
mod libraries;
mod shape;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{env, fmt, fs};

use anyhow::{Context, Result};

use self::libraries::Libraries;
use self::shape::Shape;
use crate::folders;

/// Names the machine's folder to the simulated libraries, and to a gpualloc that runs among them.
const MACHINE_VARIABLE: &str = "GPUALLOC_SIM_MACHINE";

/// The simulated driver makes an empty file of this name and a PID.
const UNCOMPUTED_MARK: &str = "uncomputed-";
const MARK_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);

/// Files are stamped by a clock that lags by up to a tick.
const FILE_CLOCK_LAG: Duration = Duration::from_millis(20);

#[derive(clap::Args, Clone, Debug, Default)]
#[group(skip)]
pub struct Flag {
    /// Use a simulated machine, such as 2x80GiB, in place of the real one. Its kernels compute nothing
    #[arg(long, value_name = "[COUNTx]SIZE")]
    simulate: Option<Shape>,
}

impl Flag {
    /// The machine that the flag names, or else the one that this process is already running on.
    pub fn machine(&self) -> Result<Option<Machine>> {
        let inherited = env::var_os(MACHINE_VARIABLE).map(PathBuf::from);
        let inherited = inherited.and_then(|folder| Some((Shape::of_folder(&folder)?, Some(folder))));
        let chosen = self.simulate.map(|shape| (shape, None)).or(inherited);
        let machine = chosen.map(|(shape, folder)| Machine::open(shape, folder)).transpose();
        machine.context("cannot set up the simulated machine")
    }
}

#[derive(Clone, Debug)]
pub struct Machine {
    shape: Shape,
    folder: PathBuf,
    libraries: Libraries,
    nvml: PathBuf,
    opened_at: SystemTime,
}

impl Machine {
    fn open(shape: Shape, folder: Option<PathBuf>) -> Result<Self> {
        let libraries = Libraries::unpack()?;
        let furnish = |folder: PathBuf| -> Result<_> {
            let folder = folders::private(folder)?;
            Ok((libraries.link_nvml(&folder)?, folder))
        };
        let shared = folder.map_or_else(|| folders::state().map(|state| state.join(shape.folder_name())), Ok);
        // A program must still run when there is nowhere to keep live state.
        let (nvml, folder) =
            shared.and_then(furnish).or_else(|_| furnish(libraries.folder().join(shape.folder_name())))?;
        remove_old_marks(&folder);
        Ok(Self { shape, folder, libraries, nvml, opened_at: SystemTime::now() })
    }

    /// What tells it from every other simulated machine.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// An NVML that shows this machine to the process that loads it, whatever its environment.
    pub fn nvml_path(&self) -> PathBuf {
        self.nvml.clone()
    }

    /// What goes in a child's `LD_PRELOAD`, after the tracker.
    pub fn preloads(&self) -> Vec<PathBuf> {
        self.libraries.preloads()
    }

    /// The other variables that a child needs.
    pub fn environment(&self) -> Vec<(OsString, OsString)> {
        let mut variables = environment::for_child(self.libraries.folder(), |name| env::var_os(name));
        variables.push((MACHINE_VARIABLE.into(), self.folder.clone().into()));
        variables
    }

    /// Whether this process has copied to the host what a kernel should have computed, since the machine was opened.
    pub fn read_uncomputed(&self, pid: u32) -> bool {
        modified(&self.folder.join(format!("{UNCOMPUTED_MARK}{pid}")))
            .is_some_and(|at| at + FILE_CLOCK_LAG >= self.opened_at)
    }
}

/// As `--simulate` takes it: `2x16GiB`.
impl fmt::Display for Machine {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.shape.fmt(formatter)
    }
}

fn modified(path: &Path) -> Option<SystemTime> {
    fs::symlink_metadata(path).and_then(|found| found.modified()).ok()
}

fn remove_old_marks(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let is_mark = entry.file_name().to_str().is_some_and(|name| name.starts_with(UNCOMPUTED_MARK));
        if is_mark && modified(&entry.path()).is_some_and(|at| at + MARK_LIFETIME < SystemTime::now()) {
            let _ = fs::remove_file(entry.path());
        }
    }
}
