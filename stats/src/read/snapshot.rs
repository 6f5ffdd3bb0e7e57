//! A segment's content as plain values.

use std::path::PathBuf;
use std::string::String;
use std::sync::Arc;
use std::vec::Vec;

use gpualloc_model::{Category, Layer};

use super::Timeline;
use crate::layout::{CATEGORIES, Counts, Held, Kept, Moment, Note, PoolMap, PoolUse, Progress};

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub pid: u32,
    pub ppid: u32,
    pub rank: Option<u32>,
    pub command: Vec<String>,
    pub started_ns: u64,
    /// How many training steps have ended.
    pub steps: u64,
    /// How many times a model has been run again, forward or backward.
    pub passes: u64,
    /// The frameworks' variables that are set, as `NAME=value`.
    pub settings: Vec<String>,
    /// Only a process that exits normally leaves this.
    pub exit_figures: Option<ExitFigures>,
    /// Each with its subject, which may be empty.
    pub notes: Vec<(Note, String)>,
    /// The process changed too fast to be copied whole, so rows may not add up to totals.
    pub torn: bool,
    pub devices: Vec<Device>,
    /// Those that belong to no device.
    pub counter_sets: Vec<CounterSet>,
}

#[derive(Clone, Copy, Debug)]
pub struct ExitFigures {
    pub ended_ns: u64,
    pub rss_bytes: u64,
    pub peak_rss_bytes: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Device {
    pub ordinal: u32,
    pub uuid: [u8; 16],
    pub name: String,
    pub total_bytes: u64,
    pub has_context: bool,
    /// Including those that were not kept.
    pub failures: u64,
    pub counter_sets: Vec<CounterSet>,
}

impl Device {
    pub fn counter_set(&self, layer: &str) -> Option<&CounterSet> {
        self.counter_sets.iter().find(|counter_set| counter_set.layer == layer)
    }
}

#[derive(Clone, Debug, Default)]
pub struct CounterSet {
    pub layer: String,
    pub totals: Counts,
    pub last_alloc_ns: Option<u64>,
    pub exact: bool,
    /// Its owner does the counting, so it has no count of frees.
    pub polled: bool,
    pub limit_bytes: Option<u64>,
    /// Never freed, but ended with its owner.
    pub reclaimed_bytes: u64,
    pub kept: Kept,
    pub kept_at_peak: Kept,
    pub peak_moment: Moment,
    pub categories_exact: bool,
    pub pool_use: PoolUse,
    /// The end of each stretch of the run, oldest first.
    pub stretches: Vec<Progress>,
    pub threads: Vec<(Option<Thread>, Counts)>,
    pub sites: Vec<Site>,
    pub at_peak: Option<ParentUsage>,
    pub failures: Vec<Failure>,
    pub regions: Vec<Region>,
    pub timeline: Timeline,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Thread {
    /// Its place among the process's threads, since a tid can be used again.
    pub order: u64,
    pub tid: u32,
    pub name: String,
}

#[derive(Clone, Debug, Default)]
pub struct Site {
    pub library: Option<Arc<Module>>,
    pub stack: Stack,
    pub live_bytes: u64,
    pub at_peak_bytes: u64,
    pub allocs: u64,
    pub reclaimed_bytes: u64,
    pub largest: Option<Largest>,
    /// The sum of its blocks that were shared with another process, each time that one was.
    pub exported_bytes: u64,
    /// One for each of its counter set's stretches, or none for a site that has kept nothing.
    pub history: Vec<Held>,
    /// They add up to the site.
    pub shares: Vec<SiteShare>,
}

impl Site {
    pub(super) fn add(&mut self, share: SiteShare) {
        self.live_bytes = self.live_bytes.saturating_add(share.live_bytes);
        self.at_peak_bytes = self.at_peak_bytes.saturating_add(share.at_peak_bytes);
        self.allocs = self.allocs.saturating_add(share.allocs);
        self.shares.push(share);
    }
}

/// A site's blocks that have one category and belong to one part of a model.
#[derive(Clone, Debug)]
pub struct SiteShare {
    pub category: Option<Category>,
    pub part: Option<Arc<ModelPart>>,
    pub live_bytes: u64,
    pub at_peak_bytes: u64,
    pub allocs: u64,
    pub live_blocks: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ModelPart {
    /// Such as `layers.3.mlp`. It is empty for the outermost module.
    pub path: String,
    pub class: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Largest {
    pub bytes: u64,
    pub shape: Vec<u64>,
    pub dtype: String,
}

/// Innermost first.
pub type Stack = Arc<[Frame]>;

#[derive(Clone, Debug)]
pub enum Frame {
    Python {
        code: Arc<Code>,
        line: u32,
    },
    /// `offset` is a return address, as the module's own file would number it.
    Native {
        module: Arc<Module>,
        offset: u32,
    },
}

#[derive(Debug)]
pub struct Code {
    pub function: String,
    pub file: String,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Module {
    pub path: PathBuf,
    /// Empty if it has none.
    pub build_id: Vec<u8>,
}

/// The memory beneath a layer at one instant.
#[derive(Clone, Debug)]
pub struct ParentUsage {
    /// The framework's own figure for its pool.
    pub pool_bytes: Option<u64>,
    pub total_bytes: u64,
    /// Beyond `total_bytes`.
    pub kept: Kept,
    /// The largest owners of `total_bytes`.
    pub libraries: Vec<(Option<Arc<Module>>, u64)>,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub number: u64,
    pub thread: Option<Thread>,
    pub at_ns: u64,
    pub recovered: bool,
    pub requested_bytes: u64,
    pub live_bytes: u64,
    pub device_free_bytes: Option<u64>,
    pub parent_usage: ParentUsage,
    /// The one that asked. A framework's layer has none.
    pub library: Option<Arc<Module>>,
    pub stack: Stack,
    pub moment: Moment,
    /// In the order of [`Category::ALL`]. All are 0 in a layer that has none.
    pub categories: [u64; CATEGORIES],
    /// The live bytes of each layer that had any.
    pub layers: Vec<(Layer, u64)>,
    pub progress: Progress,
    /// They add up to `live_bytes`. The largest come first.
    pub holders: Vec<Holder>,
    pub map: Option<PoolMap>,
    /// The free bytes of private pools, by the stack that made their segments.
    pub private_pools: Vec<(Stack, u64)>,
}

#[derive(Clone, Debug, Default)]
pub struct Holder {
    pub stack: Stack,
    pub live_bytes: u64,
    /// The part that was already live at the layer's failure before.
    pub from_earlier_bytes: u64,
    /// The part that lies in segments which are mostly free, and its share of those segments.
    pub pinning_bytes: u64,
    pub pinned_bytes: u64,
}

#[derive(Clone, Debug)]
pub struct Region {
    pub name: String,
    pub count: u64,
    pub peak_bytes: u64,
}
