//! All that tracking needs to know of a simulated machine.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use gpualloc_report::{Process, Warning};

/// Gives a process the simulator's doubts about it. It may have a warning too.
type Annotate = dyn Fn(&mut Process) -> Option<Warning> + Send + Sync;
/// Warns of the job's processes that are not among these.
type WarnOfOthers = dyn Fn(&[Process]) -> Option<Warning> + Send + Sync;

#[derive(Clone)]
pub struct Simulation {
    /// An NVML that shows this machine to the process that loads it, whatever its environment.
    pub nvml: PathBuf,
    /// What goes in a child's `LD_PRELOAD`, after the tracker.
    pub preload: PathBuf,
    pub environment: Vec<(OsString, OsString)>,
    pub annotate: Arc<Annotate>,
    pub warn_of_others: Arc<WarnOfOthers>,
}

/// That Python stands between a program and PyTorch. It would not on a real GPU, so stacks leave it out.
pub fn is_simulators_python(file: &str) -> bool {
    file.contains("/python/gpualloc_sim/")
}
