//! `--simulate`: a machine made of the libraries in sim/, in place of the real one.

mod card;
pub mod cudnn;
mod environment;
mod libraries;
mod notes;
mod shape;
mod world;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fmt};

use anyhow::{Context, Result};
use gpualloc_report::Process;
use gpualloc_sim_cudnn::{ANSWERER_VARIABLE, FOLDER_VARIABLE};

pub use self::card::Card;
use self::libraries::Libraries;
use self::notes::Notes;
pub use self::shape::Shape;
pub use self::world::{World, local_ranks};
use crate::embedded;
use crate::exit::Status;
use crate::system::folders;
use crate::system::simulation::Simulation;

/// Names the machine's folder to the simulated libraries, and to a gpualloc that runs among them.
const MACHINE_VARIABLE: &str = "GPUALLOC_SIM_MACHINE";
/// Tells a run's notes from those of others on the same machine.
const RUN_VARIABLE: &str = "GPUALLOC_SIM_RUN";
const DESCRIPTION_FILE: &str = "cards";
const MARGIN_FILE: &str = "margin";

pub const TRY_SIMULATE: &str = "to try gpualloc without a GPU, add --simulate 2x80GiB";

#[derive(clap::Args, Clone, Debug, Default)]
#[group(skip)]
pub struct Flag {
    /// Use a simulated machine in place of the real one: a card such as l4 or 8xh100, or a size such as 2x80GiB
    #[arg(long, value_name = "[COUNTx]CARD")]
    simulate: Option<Shape>,
}

impl Flag {
    pub fn is_given(&self) -> bool {
        self.simulate.is_some()
    }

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
    run: String,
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
            // A run within a run shares its notes, since the outer one reports on those processes too.
            let run = env::var(RUN_VARIABLE).unwrap_or_else(|_| format!("{:016x}", fastrand::u64(..)));
            Ok(Self { shape, world, folder, libraries, nvml, run })
        };
        open().context("cannot set up the simulated machine")
    }

    /// What tells it from every other simulated machine.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Makes each card offer this much less. It is for a machine that no other command shares.
    pub fn keep_free(&self, bytes: u64) -> Result<()> {
        embedded::place(&self.folder.join(MARGIN_FILE), bytes.to_string().as_bytes())
    }

    pub fn forget_notes(&self) {
        notes::remove(&self.folder, &self.run);
    }

    pub fn nvml_path(&self) -> &Path {
        &self.nvml
    }

    pub fn simulation(&self) -> Simulation {
        let mut environment = environment::for_child(self.libraries.folder(), |name| env::var_os(name));
        environment.push((MACHINE_VARIABLE.into(), self.folder.clone().into()));
        environment.push((RUN_VARIABLE.into(), self.run.clone().into()));
        environment.push((FOLDER_VARIABLE.into(), self.folder.clone().into()));
        environment.extend(env::current_exe().map(|own| (ANSWERER_VARIABLE.into(), own.into())));
        environment.extend(self.world.ranks.iter().flat_map(|&ranks| world::environment(ranks, self.shape.count())));
        let (folder, run) = (self.folder.clone(), self.run.clone());
        let annotate = Arc::new(move |process: &mut Process| {
            let notes = Notes::read(&folder, &run, |pid| pid == process.pid);
            process.doubts = notes.doubts(process);
            notes.warning()
        });
        let (folder, run) = (self.folder.clone(), self.run.clone());
        let warn_of_others = Arc::new(move |reported: &[Process]| {
            Notes::read(&folder, &run, |pid| reported.iter().all(|process| process.pid != pid)).gap_warning()
        });
        Simulation { nvml: self.nvml.clone(), preload: self.libraries.preload(), environment, annotate, warn_of_others }
    }
}

/// As `--simulate` takes it: `2x16GiB`.
impl fmt::Display for Machine {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.shape.fmt(formatter)?;
        self.world.ranks.map_or(Ok(()), |ranks| write!(formatter, " as rank 0 of {ranks}"))
    }
}
