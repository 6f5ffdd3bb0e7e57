//! The part of the saved format from which causes are decided. Its comments become descriptions in the schema.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Category, Frame, Holder, Keeper, Layer, Open, Uncertainty, Uuid};

/// A line whose blocks kept accumulating, or whose one block kept being replaced by a larger one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Growth {
    pub layer: Layer,
    /// The library that made the calls; null in a framework's layer.
    pub library: Option<String>,
    /// What most of its blocks were, if the layer has categories.
    pub category: Option<Open<Category>>,
    pub grown_bytes: u64,
    /// When it was highest.
    pub live_blocks: u64,
    /// Null unless it grew from step to step.
    pub bytes_per_step: Option<u64>,
    /// Null unless it grew from pass to pass of a model, where no step ended.
    pub bytes_per_pass: Option<u64>,
    pub bytes_per_s: u64,
    pub since_s: f64,
    /// The program has since given most of it back, and gone on.
    #[serde(default)]
    pub released: bool,
    /// In `possible_growth`: "few-rounds", "may-be-loading", "may-be-one-pass", "may-be-cache" or "may-follow-inputs".
    pub uncertainty: Option<Open<Uncertainty>>,
    /// Of its blocks at the latest search, largest first. Null if that found none.
    pub keepers: Option<Vec<Keeper>>,
    pub stack: Vec<Frame>,
}

impl Growth {
    /// Its bytes for each step or pass, or else for each second, and the word for that unit.
    pub fn rate(&self) -> (u64, &'static str) {
        let by_round = self.bytes_per_step.zip(Some("step")).or(self.bytes_per_pass.zip(Some("pass")));
        by_round.unwrap_or((self.bytes_per_s, "second"))
    }

    /// Takes in the figures of a smaller line.
    pub fn add(&mut self, other: &Self) {
        let add = |own: Option<u64>, others: Option<u64>| own.map(|own| own.saturating_add(others.unwrap_or(0)));
        self.grown_bytes = self.grown_bytes.saturating_add(other.grown_bytes);
        self.live_blocks = self.live_blocks.saturating_add(other.live_blocks);
        self.bytes_per_s = self.bytes_per_s.saturating_add(other.bytes_per_s);
        self.bytes_per_step = add(self.bytes_per_step, other.bytes_per_step);
        self.bytes_per_pass = add(self.bytes_per_pass, other.bytes_per_pass);
    }
}

/// Where a pool's free bytes lay when a request failed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PoolMap {
    /// How many there were.
    pub segments: u64,
    /// The largest free piece that was on the request's stream, and for requests of its size.
    pub largest_gap_bytes: u64,
    /// The free bytes that expandable segments would have joined: the ends of segments, and whole pages between blocks.
    pub joinable_bytes: Option<u64>,
    /// Free in the segments of other streams.
    pub other_streams_bytes: u64,
    /// Free in the private pools of CUDA graphs or a `MemPool`.
    pub private_pools_bytes: u64,
    /// The sites whose blocks lay in segments that were at least half free, largest first.
    pub pinned_by: Vec<Pin>,
    /// `private_pools_bytes` by the site that made the segments, largest first.
    #[serde(default)]
    pub private_pools: Vec<Holder>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pin {
    /// The size of those segments. Sites that share one divide it by what each has there.
    pub pinned_bytes: u64,
    /// What its own blocks take of them.
    pub live_bytes: u64,
    pub stack: Vec<Frame>,
}

/// An attempt that had failed before, and whose blocks were still held.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EarlierFailure {
    pub at_s: f64,
    pub requested_bytes: u64,
    pub held_bytes: u64,
    pub stack: Vec<Frame>,
    /// The sites that held them, largest first.
    pub holders: Vec<Holder>,
}

/// What PyTorch's allocator has made segments for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PoolUse {
    /// Each has a cache of its own.
    pub streams: u64,
    /// The private pools of CUDA graphs, and those among them that the program gave to a capture.
    pub graph_pools: u64,
    pub shared_graph_pools: u64,
    pub expandable_segments: bool,
    /// What those private pools held when one of them last grew.
    #[serde(default)]
    pub graph_pool_bytes: u64,
}

/// A card on which NVML listed no process, and next to no memory in use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct IdleDevice {
    pub uuid: Uuid,
    pub host: String,
    /// The number that nvidia-smi shows.
    pub nvml_index: u32,
    pub free_bytes: u64,
}
