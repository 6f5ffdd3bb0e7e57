//! `--simulate`: a machine made of the libraries in sim/, in place of the real one.

mod card;
mod environment;
mod libraries;
mod notes;
mod shape;
mod world;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, fmt};

use anyhow::{Context, Result};

pub use self::card::Card;
use self::libraries::Libraries;
pub use self::libraries::is_simulators_python;
pub use self::notes::Notes;
pub use self::shape::Shape;
pub use self::world::{World, local_ranks};
use crate::embedded;
use crate::exit::Status;
use crate::system::folders;

/// Names the machine's folder to the simulated libraries, and to a gpualloc that runs among them.
const MACHINE_VARIABLE: &str = "GPUALLOC_SIM_MACHINE";
const DESCRIPTION_FILE: &str = "cards";

pub const TRY_SIMULATE: &str = "to try gpualloc without a GPU, add --simulate 2x80GiB";

#[derive(clap::Args, Clone, Debug, Default)]
#[group(skip)]
pub struct Flag {
    /// Use a simulated machine in place of the real one: a card such as l4 or 8xh100, or a size such as 2x80GiB
    #[arg(long, value_name = "[COUNTx]CARD")]
    simulate: Option<Shape>,
}

impl Flag {
    /// The machine that the flag names, or else the one that this process is already running on.
    pub fn machine(&self) -> Result<Option<Machine>> {
        self.machine_in(World::default())
    }

    pub fn machine_in(&self, world: World) -> Result<Option<Machine>> {
        let inherited = env::var_os(MACHINE_VARIABLE).map(PathBuf::from);
        let inherited =
            inherited.and_then(|folder| Some((Shape::of_folder_name(folder.file_name()?.to_str()?)?, folder)));
        match (self.simulate.clone(), inherited) {
            (Some(shape), _) => Machine::new(shape, world).map(Some),
            (None, Some((shape, folder))) => Machine::open(shape, world, Some(folder)).map(Some),
            (None, None) if world.ranks.is_some() => {
                Err(Status::Usage.because("--world needs a simulated machine; add one, such as --simulate h100"))
            }
            (None, None) => Ok(None),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Machine {
    shape: Shape,
    world: World,
    folder: PathBuf,
    libraries: Libraries,
    nvml: PathBuf,
    opened_at: SystemTime,
}

impl Machine {
    /// The machine that all of this user's commands with that shape share.
    pub fn new(shape: Shape, world: World) -> Result<Self> {
        Self::open(shape.for_world(world.ranks.unwrap_or(1)), world, None)
    }

    /// `folder` holds the cards' memory in use, so a machine in a folder of its own has no neighbours. Its last
    /// part must be the shape's `folder_name`.
    pub fn open(shape: Shape, world: World, folder: Option<PathBuf>) -> Result<Self> {
        let open = || -> Result<Self> {
            let libraries = Libraries::unpack()?;
            let set_up = |folder: PathBuf| -> Result<_> {
                let folder = folders::private(folder)?;
                embedded::place(&folder.join(DESCRIPTION_FILE), shape.description().as_bytes())?;
                Ok((libraries.link_nvml(&folder)?, folder))
            };
            // A program must still run when there is nowhere to keep live state, or when that folder is removed.
            let spare = set_up(libraries.folder().join(shape.folder_name()));
            let shared = folder.map_or_else(|| folders::state().map(|state| state.join(shape.folder_name())), Ok);
            let (nvml, folder) = shared.and_then(set_up).or(spare)?;
            notes::remove_old(&folder);
            Ok(Self { shape, world, folder, libraries, nvml, opened_at: SystemTime::now() })
        };
        open().context("cannot set up the simulated machine")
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
    pub fn preload(&self) -> PathBuf {
        self.libraries.preload()
    }

    /// The other variables that a child needs.
    pub fn environment(&self) -> Vec<(OsString, OsString)> {
        let mut variables = environment::for_child(self.libraries.folder(), |name| env::var_os(name));
        variables.push((MACHINE_VARIABLE.into(), self.folder.clone().into()));
        variables.extend(self.world.ranks.into_iter().flat_map(|ranks| world::environment(ranks, self.shape.count())));
        variables
    }

    /// What this process has noted since the machine was opened.
    pub fn notes(&self, pid: u32) -> Notes {
        Notes::read(&self.folder, pid, self.opened_at)
    }
}

/// As `--simulate` takes it: `2x16GiB`.
impl fmt::Display for Machine {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.shape.fmt(formatter)?;
        self.world.ranks.map_or(Ok(()), |ranks| write!(formatter, " as rank 0 of {ranks}"))
    }
}
