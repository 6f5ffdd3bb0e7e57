//! The saved format. Its comments become the descriptions in `docs/report.schema.json`.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Categories, Category, CategoryUsage, Cause, EarlierFailure, Frame, Growth, GrowthVerdict, Holder, IdleDevice,
    Keeper, Largest, Layer, LayerHistory, Module, OlderBlocks, Open, Phase, PoolMap, PoolUse, Progress, Search, Uuid,
    WarningCode, Waste,
};

pub const FORMAT: &str = "gpualloc-report";
pub const VERSION: u32 = 1;

/// By layer. A layer that was never used is absent.
pub type Layers<T> = BTreeMap<Layer, T>;

/// What a job did with GPU memory. Sizes are bytes, times ending in `_s` count from `started_at`, and what is
/// unknown is null. Readers ignore keys that they do not know.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    /// Always "gpualloc-report".
    pub format: String,
    pub version: u32,
    /// The same in every report of one `gpualloc run`, and in no other.
    pub run_id: Option<String>,
    pub command: Vec<String>,
    pub host: String,
    pub started_at: Timestamp,
    pub duration_s: f64,
    /// The GPUs were simulated.
    pub simulated: bool,
    /// Null while the job runs.
    pub exit: Option<Exit>,
    /// False if anything went uncounted.
    pub complete: bool,
    pub warnings: Vec<Warning>,
    pub devices: Vec<Device>,
    /// The cards that nobody was using when this was written. They are looked for only after a neighbour's memory has
    /// made a request fail.
    #[serde(default)]
    pub idle_devices: Vec<IdleDevice>,
    /// Only those that used CUDA.
    pub processes: Vec<Process>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Exit {
    pub code: Option<i32>,
    pub signal: Option<i32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Warning {
    /// Such as "no-cuda-activity" or "out-of-memory". The codes are an open set.
    pub code: Open<WarningCode>,
    pub message: String,
    /// The `id` of the process that it concerns.
    pub process: Option<String>,
}

impl Warning {
    /// About the job as a whole.
    pub fn new(code: WarningCode, message: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into(), process: None }
    }

    pub fn clears_complete(&self) -> bool {
        self.code.known().is_some_and(WarningCode::clears_complete)
    }
}

/// Something that a simulated process did which the simulator gets wrong, with the known error.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Doubt {
    /// Such as "convolution" or "nccl". The codes are an open set.
    pub code: String,
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Device {
    pub uuid: Uuid,
    pub host: String,
    pub name: String,
    /// The number that nvidia-smi shows.
    pub nvml_index: Option<u32>,
    pub total_bytes: u64,
    /// `driver` for the whole job: the peak is the highest simultaneous sum, and live counts running processes.
    pub layers: Layers<Counter>,
}

/// One program in one process. A process that calls exec after using CUDA has one entry per program.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Process {
    /// The key of this entry, unique across hosts.
    pub id: String,
    pub host: String,
    pub pid: u32,
    pub ppid: u32,
    pub command: Vec<String>,
    pub rank: Option<u32>,
    pub running: bool,
    /// It is one of many that have ended, and has lost its detail: its counters are exact, but it has one site for each
    /// layer and library, one row for its threads, one interval, its last failure only, and no stacks or regions.
    #[serde(default)]
    pub folded: bool,
    /// When it first used CUDA.
    pub started_s: f64,
    pub ended_s: Option<f64>,
    /// How many training steps have ended. Several optimizers in one iteration are one step. Null if it has none.
    pub steps: Option<u64>,
    /// Host memory, when last seen.
    pub rss_bytes: Option<u64>,
    pub peak_rss_bytes: Option<u64>,
    /// Layers that belong to no device: `pinned`.
    pub layers: Layers<Counter>,
    /// The call sites of those layers.
    #[serde(default)]
    pub sites: Vec<Site>,
    /// The lines that kept gaining memory in those layers, largest first.
    #[serde(default)]
    pub growth: Vec<Growth>,
    /// The lines that rose, where the evidence does not decide whether that is growth.
    #[serde(default)]
    pub possible_growth: Vec<Growth>,
    /// "growing", "steady" or "unsure". Null where nothing was allocated, and in older reports.
    pub growth_verdict: Option<Open<GrowthVerdict>>,
    /// From which those three are judged.
    #[serde(default)]
    pub histories: Vec<LayerHistory>,
    /// Of the variables that change how a framework allocates, those that were set when it first used CUDA.
    #[serde(default)]
    pub settings: BTreeMap<String, String>,
    pub devices: Vec<Usage>,
    /// Only under `--simulate`.
    #[serde(default)]
    pub doubts: Vec<Doubt>,
}

/// What one process did on one device.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    pub uuid: Uuid,
    /// The N of `cuda:N` in this process.
    pub ordinal: u32,
    pub layers: Layers<Counter>,
    /// When it last allocated here, in any layer.
    pub last_alloc_s: Option<f64>,
    pub threads: Vec<Thread>,
    /// The owners of the `driver` layer.
    pub libraries: Vec<Library>,
    pub sites: Vec<Site>,
    /// What the memory is, for each layer that can tell.
    #[serde(default)]
    pub categories: Vec<CategoryUsage>,
    /// Those that held anything at the peak of the layer that has categories, largest first.
    #[serde(default)]
    pub modules: Vec<Module>,
    /// The lines that kept gaining memory, largest first.
    #[serde(default)]
    pub growth: Vec<Growth>,
    /// The lines that rose, where the evidence does not decide whether that is growth.
    #[serde(default)]
    pub possible_growth: Vec<Growth>,
    /// "growing", "steady" or "unsure". Null where nothing was allocated, and in older reports.
    pub growth_verdict: Option<Open<GrowthVerdict>>,
    /// From which those three are judged.
    #[serde(default)]
    pub histories: Vec<LayerHistory>,
    /// What kept the memory at the latest search, largest first. Null if there was none.
    pub keepers: Option<Vec<Keeper>>,
    /// The latest for each occasion but failures, oldest first.
    #[serde(default)]
    pub searches: Vec<Search>,
    /// Judged from those, largest first.
    #[serde(default)]
    pub waste: Vec<Waste>,
    pub pool_use: Option<PoolUse>,
    /// The segments of PyTorch's pool that were shared with another process, by the site that made them.
    #[serde(default)]
    pub exported: Vec<Holder>,
    /// One for each framework, or one for `driver` where there is none.
    pub breakdowns: Vec<Breakdown>,
    /// Oldest first.
    pub failures: Vec<Failure>,
    pub failures_dropped: u64,
    pub regions: Vec<Region>,
    pub timeline: Timeline,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Counter {
    /// For a process that has ended, what it had not freed.
    pub live_bytes: u64,
    /// Never freed, but ended with its context.
    #[serde(default)]
    pub reclaimed_bytes: u64,
    /// Over the whole life of the process; a framework's reset does not lower it.
    pub peak_bytes: u64,
    pub peak_at_s: Option<f64>,
    /// The training step in which the peak came. The first is 1.
    pub peak_step: Option<u64>,
    /// "forward", "backward" or "optimizer".
    pub peak_phase: Option<Open<Phase>>,
    pub allocs: Option<u64>,
    pub frees: Option<u64>,
    /// False where the peak is sampled, or includes estimated sizes.
    pub exact: bool,
    /// A framework's own limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit_bytes: Option<u64>,
}

/// A thread's peak is the most that its own blocks held at once, whoever freed them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Thread {
    /// Null for the row that stands for all threads past the limit.
    pub tid: Option<u32>,
    pub name: String,
    pub layers: Layers<Counter>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Library {
    pub name: String,
    /// Of PyTorch or JAX, for the library that fills its pool.
    pub version: Option<String>,
    pub live_bytes: u64,
    #[serde(default)]
    pub reclaimed_bytes: u64,
    pub at_peak_bytes: u64,
}

/// A place that allocates. A layer's sites add up to its live bytes and to its peak.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Site {
    pub layer: Layer,
    /// The library that made the call; null in a framework's layer, unless another pool can sit on that one.
    pub library: Option<String>,
    pub live_bytes: u64,
    #[serde(default)]
    pub reclaimed_bytes: u64,
    pub at_peak_bytes: u64,
    pub allocs: u64,
    pub live_blocks: Option<u64>,
    /// A stack whose blocks are in several categories has a site for each.
    pub category: Option<Open<Category>>,
    /// The path of the module that has all its blocks, with `*` for an index that differs among them.
    pub module: Option<String>,
    /// Null where no shape is known.
    pub largest: Option<Largest>,
    /// Innermost first. Empty where no stack was recorded.
    pub stack: Vec<Frame>,
}

/// How the layers add up at the peak of `layer`: in use, cached and other libraries are, at that instant,
/// `stream_pools_bytes` and the layer that it takes its memory from. That is `driver`, unless it sits on another pool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Breakdown {
    pub layer: Layer,
    pub in_use_bytes: u64,
    pub cached_bytes: u64,
    /// The part of `cached_bytes` that the driver's stream-ordered pools kept, which `driver` does not count.
    #[serde(default)]
    pub stream_pools_bytes: u64,
    /// Where `layer` is `driver`: what CuPy, RMM and Numba held, which need not all have been in use.
    pub other_libraries_bytes: u64,
    /// `nvml` less those three, at the nearest sample that found their sum as it was then: the context and modules.
    pub unattributed_bytes: Option<u64>,
    /// `other_libraries_bytes` by name, largest first.
    #[serde(default)]
    pub other_libraries: Vec<Share>,
    /// Where `layer` is `driver` beside a framework: the part of `in_use_bytes` that was in none of its pools.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outside_pools_bytes: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Share {
    pub name: String,
    pub bytes: u64,
}

/// An allocation that failed for lack of memory, and the state at that instant.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    pub layer: Layer,
    pub requested_bytes: u64,
    /// Of the request, where they are known.
    pub shape: Option<Vec<u64>>,
    pub dtype: Option<String>,
    /// The largest tensor that the model was given in this pass, and in any earlier pass that fitted.
    pub input: Option<Largest>,
    pub fitted_input: Option<Largest>,
    /// In use in this layer.
    pub live_bytes: u64,
    /// Held by the framework and not in use.
    pub cached_bytes: Option<u64>,
    /// Taken from the driver by the rest of this process.
    pub other_libraries_bytes: Option<u64>,
    /// The live bytes of each layer that had any on the device.
    #[serde(default)]
    pub layers: Layers<u64>,
    /// The libraries that held the driver's memory, apart from the one that asked, largest first.
    #[serde(default)]
    pub other_libraries: Vec<Share>,
    /// As sampled.
    pub other_processes_bytes: Option<u64>,
    /// What the job's other processes are judged to have held on the card. It can be more than a sample had shown.
    pub own_job_bytes: Option<u64>,
    /// On a card whose memory is the host's: what was neither free nor held through CUDA.
    pub host_bytes: Option<u64>,
    /// What the driver said was free on the device.
    pub device_free_bytes: Option<u64>,
    /// The likely cause: "size", "growth", "waste", "large-input", "earlier-failure",
    /// "fragmentation", "private-pools", "other-library",
    /// "own-job", "neighbour", "host", "limit" (the framework's own) or "unknown".
    pub cause: Option<Open<Cause>>,
    pub tid: Option<u32>,
    pub thread_name: Option<String>,
    pub at_s: f64,
    /// The training step. The first is 1.
    pub step: Option<u64>,
    /// "forward", "backward" or "optimizer".
    pub phase: Option<Open<Phase>>,
    /// `live_bytes` by category, if the layer has them.
    #[serde(default)]
    pub categories: Categories<u64>,
    /// The allocator's own retry succeeded.
    pub recovered: bool,
    /// How many allocations this layer has made here since. Null for a failure that was recovered.
    pub later_allocs: Option<u64>,
    pub stack: Vec<Frame>,
    /// The sites of this layer, largest first. They add up to `live_bytes`. Small ones keep only the frames that name
    /// their line, and a last one with an empty stack may stand for a rest of at most 5%.
    pub holders: Vec<Holder>,
    /// The lines of this layer that had kept gaining memory until then, largest first.
    #[serde(default)]
    pub growth: Vec<Growth>,
    /// The lines that rose, where the evidence does not decide whether that is growth.
    #[serde(default)]
    pub possible_growth: Vec<Growth>,
    /// They add up to `live_bytes`, largest first. Null if there was no search.
    pub keepers: Option<Vec<Keeper>>,
    pub search: Option<Search>,
    /// Judged from that search, largest first.
    #[serde(default)]
    pub waste: Vec<Waste>,
    /// Only for PyTorch's own allocator.
    pub pool: Option<PoolMap>,
    pub earlier_failure: Option<EarlierFailure>,
    /// From which `earlier_failure` is judged.
    #[serde(default)]
    pub older_blocks: Vec<OlderBlocks>,
    /// Null for a failure that was recovered.
    pub progress: Option<Progress>,
}

/// A named stretch of the program.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Region {
    pub name: String,
    /// How often it was entered.
    pub count: u64,
    pub layers: Layers<RegionPeak>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RegionPeak {
    /// The process's highest live bytes while the region was open, earlier blocks included.
    pub peak_bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Timeline {
    pub start_s: f64,
    pub interval_s: f64,
    /// The highest value of each interval; null where a sampled layer has no sample.
    pub layers: Layers<Vec<Option<u64>>>,
    /// What each category held when the framework's layer was highest in each interval.
    #[serde(default)]
    pub categories: Categories<Vec<u64>>,
    /// When training steps ended, oldest first. At most 64 are kept: the first, the latest and some between.
    #[serde(default)]
    pub steps: Vec<StepEnd>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StepEnd {
    /// The first is 1.
    pub step: u64,
    pub ended_s: f64,
}
