//! A stats file's content as plain values.

use std::path::PathBuf;
use std::sync::Arc;

use gpualloc_model::Category;

use super::Timeline;
use crate::layout::{self, Counts, Held, Kept, Note, Progress, StepEnd};
use crate::rank::Rank;

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub header: layout::Header,
    pub rank: Option<Rank>,
    pub command: Vec<String>,
    /// When some steps ended, oldest first.
    pub step_ends: Vec<StepEnd>,
    /// The frameworks' variables that are set, as `NAME=value`.
    pub settings: Vec<String>,
    /// Each with its subject, which may be empty.
    pub notes: Vec<(Note, String)>,
    /// The process changed too fast to be copied whole, so rows may not add up to totals.
    pub torn: bool,
    pub devices: Vec<Device>,
    /// Those that belong to no device.
    pub counter_sets: Vec<CounterSet>,
}

#[derive(Clone, Debug, Default)]
pub struct Device {
    pub record: layout::Device,
    pub name: String,
    pub counter_sets: Vec<CounterSet>,
}

impl Device {
    pub fn counter_set(&self, layer: &str) -> Option<&CounterSet> {
        self.counter_sets.iter().find(|counter_set| counter_set.layer == layer)
    }
}

#[derive(Clone, Debug, Default)]
pub struct CounterSet {
    pub record: layout::CounterSet,
    pub layer: String,
    pub totals: Counts,
    pub last_alloc_ns: Option<u64>,
    pub categories_exact: bool,
    /// The end of each stretch of the run, oldest first.
    pub stretches: Vec<Progress>,
    /// For each stretch, the sum of the sites that have no history of their own.
    pub other_sites: Vec<Held>,
    pub threads: Vec<(Option<Thread>, Counts)>,
    /// In the order of their first use.
    pub sites: Vec<Site>,
    pub at_peak: Option<ParentUsage>,
    pub failures: Vec<Failure>,
    pub searches: Vec<super::Search>,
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
    pub library: Option<Arc<Library>>,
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

/// A site's blocks that have one category and belong to one module.
#[derive(Clone, Debug)]
pub struct SiteShare {
    pub category: Option<Category>,
    pub module: Option<Arc<Module>>,
    pub live_bytes: u64,
    pub at_peak_bytes: u64,
    pub allocs: u64,
    pub live_blocks: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Module {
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
    /// `offset` is a return address, as the library's own file would number it.
    Native {
        library: Arc<Library>,
        offset: u32,
    },
}

#[derive(Debug)]
pub struct Code {
    pub function: String,
    pub file: String,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Library {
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
    pub libraries: Vec<(Option<Arc<Library>>, u64)>,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub record: layout::Failure,
    pub thread: Option<Thread>,
    pub request: Option<Largest>,
    pub input: Option<Largest>,
    pub fitted_input: Option<Largest>,
    pub parent_usage: ParentUsage,
    /// The one that asked. A framework's layer has none.
    pub library: Option<Arc<Library>>,
    pub stack: Stack,
    /// They add up to `live_bytes`. The largest come first.
    pub holders: Vec<Holder>,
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
