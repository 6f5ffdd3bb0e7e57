//! What was measured through a run, from which growth and failed attempts are judged. Its comments become descriptions in
//! the schema.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Layer;

/// What the sites of one layer held in each stretch of the run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LayerHistory {
    pub layer: Layer,
    /// The end of each stretch, oldest first. There are at most 64, and recent ones are shorter.
    pub stretches: Vec<Progress>,
    /// As of the report.
    pub now: Progress,
    /// At most 4,096 that have kept memory or taken more and more, and one for all others.
    pub sites: Vec<SiteHistory>,
}

/// How far a process had come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Progress {
    /// In this layer, on this device.
    pub allocs: u64,
    /// In all layers, as of the latest stretch of each.
    pub process_allocs: u64,
    pub process_frees: u64,
    /// Those that have ended.
    pub steps: u64,
    /// How often the program has begun to run its modules again.
    pub passes: u64,
    pub backward_passes: u64,
    /// Of CUDA graphs, by PyTorch.
    pub captures: u64,
    pub at_s: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SiteHistory {
    /// An index into `sites`. Null for the sum of the sites that have no history of their own.
    pub site: Option<usize>,
    /// Each row is a number of stretches in a row, and then what the site held in each of them: the least bytes, the
    /// fewest blocks, the most bytes, and the bytes and the blocks at its end.
    pub held: Vec<[u64; 6]>,
}

/// A site that, at a failure, still held blocks which had been live at its layer's failure before.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OlderBlocks {
    /// An index into `sites`.
    pub site: usize,
    /// How many of the layer's sites had allocated before this one first did.
    pub first_use: usize,
    /// Of those blocks.
    pub older_bytes: u64,
    /// All that the site held at this failure, and at the one before.
    pub live_bytes: u64,
    pub earlier_live_bytes: u64,
}
