//! The groups of words that records and their tails are made of.

use bytemuck::{Pod, Zeroable};
use gpualloc_model::{Category, Phase};

use super::*;

plain! {
    Progress {
        /// In this counter set. In a table of stretches it is written last, and is 0 in a free slot.
        allocs: u64,
        /// In the whole process, as far as its counter sets have reported them.
        process_allocs: u64,
        process_frees: u64,
        steps: u64,
        passes: u64,
        backward_passes: u64,
        captures: u64,
        at_ns: u64,
    }

    StepEnd {
        /// The first is 1. It is written last, and is 0 in a free slot.
        step: u64,
        at_ns: u64,
    }

    Held {
        least_bytes: u64,
        fewest_blocks: u64,
        most_bytes: u64,
        /// These two are of the stretch's end.
        last_bytes: u64,
        last_blocks: u64,
    }

    /// What a pool has made segments for. All are 0 if that is unknown.
    PoolUse {
        streams: u64,
        graph_pools: u64,
        /// Those of them that the program gave to a capture.
        shared_graph_pools: u64,
        expandable: u64,
        /// What those private pools held when one of them last grew.
        graph_pool_bytes: u64,
    }

    /// Where a pool's free bytes lay when a request failed. It has no segments if that is unknown.
    PoolMap {
        segments: u64,
        largest_gap_bytes: u64,
        joinable_bytes: u64,
        other_streams_bytes: u64,
        private_pools_bytes: u64,
    }

    /// A [`Site`] and a size.
    SiteBytes {
        word: u64,
    }

    /// A counter set at the instant when it was highest in one interval.
    CategoryInterval {
        total_bytes: u64,
        /// The number of the newest [`Event`] by then.
        event: u64,
        bytes: [u64; CATEGORIES],
    }

    /// A tensor or an array.
    Shaped {
        /// 0 if there is none. In a [`Site`] it is written last, and is 0 while the rest is being written.
        bytes: u64,
        /// A [`Text`].
        dtype: Id,
        dimensions: u64,
        shape: [u64; MAX_DIMENSIONS],
    }

    Keeper {
        kind: u64,
        /// A [`Text`]. For garbage it starts at a class's name.
        path: Id,
        /// The [`Code`] whose local variable it starts at.
        function: Id,
        /// 1 for a model, and 2 for an optimizer.
        role: u64,
        live_bytes: u64,
        live_blocks: u64,
        /// Saved for a backward pass before the last step ended.
        earlier_step_bytes: u64,
        /// Of any keeper: its parameters' gradients if no optimizer has them, and what is saved only for those.
        unused_gradient_bytes: u64,
        /// In its blocks, and outside the much smaller tensors that keep them.
        unviewed_bytes: u64,
        /// The path of the model whose weights it matches, how many bytes do, and the steps that had ended when that was
        /// first seen.
        copy_of: Id,
        copy_bytes: u64,
        copy_seen_at: u64,
    }

    /// A keeper's blocks that are of one [`Site`].
    KeeperShare {
        /// Its position in the [`Search`].
        keeper: u64,
        site: Id,
        /// They were saved by a model in `eval()`.
        in_eval: u64,
        bytes: u64,
        blocks: u64,
    }

    /// A [`Module`] and a category, each of which may be absent.
    Label {
        word: u64,
    }

    /// A step and its phase, each of which may be absent.
    Moment {
        word: u64,
    }

    Counts {
        live_bytes: u64,
        peak_bytes: u64,
        peak_at_ns: u64,
        allocs: u64,
        frees: u64,
    }

    /// A counter set's peak only rises, so its size serves as its number. A site saves its live bytes the first time
    /// that it changes after a new peak; one that has not changed since still holds what it held then.
    SiteCounts {
        live_bytes: u64,
        saved_bytes: u64,
        saved_for_peak: u64,
        allocs: u64,
        live_blocks: u64,
    }

    /// The new values of all that one change touches. It is published before the rows are written, so a reader can
    /// redo what a writer left half done.
    Event {
        /// A [`ThreadRow`] in the low half and a [`SiteRow`] in the high one. For a block that changes its label, both
        /// are site rows, and `thread` holds the [`SiteCounts`] of the low one.
        rows: u64,
        totals: Counts,
        last_alloc_ns: u64,
        thread: Counts,
        site: SiteCounts,
    }

    /// The memory beneath a layer at one instant.
    ParentUsage {
        /// The peak from which on this holds, or 0 while it is being written.
        from_peak: u64,
        /// The framework's own figure for its pool, or [`UNKNOWN`].
        pool_bytes: u64,
        total_bytes: u64,
        /// Beyond `total_bytes`.
        kept: Kept,
        /// By [`Library`], the largest first.
        libraries: [Share; 14],
    }

    /// What stream-ordered pools hold beyond their blocks. A synchronisation can release the part that is above their
    /// thresholds, and no event tells when.
    Kept {
        least_bytes: u64,
        most_bytes: u64,
    }

    Share {
        owner: Id,
        bytes: u64,
    }
}

impl SiteCounts {
    pub fn at_peak(&self, peak_bytes: u64) -> u64 {
        if self.saved_for_peak == peak_bytes { self.saved_bytes } else { self.live_bytes }
    }
}

/// What a [`Failure`] lists by site.
#[derive(Clone, Copy)]
pub enum SiteList {
    Holders,
    /// The part of it that was already live at the failure before.
    FromEarlier,
    /// The pool's segments that were mostly free, and the blocks that kept them.
    Pinned,
    Pinning,
    /// The free bytes of private pools, by the site of the parent's layer that made their segments.
    Private,
}

impl SiteBytes {
    const SITE_BITS: u32 = (MAX_FILE_BYTES / 8 / LINE_WORDS).ilog2();

    pub fn new(site: Id, bytes: u64) -> Self {
        Self { word: bytes.min(u64::MAX >> Self::SITE_BITS) << Self::SITE_BITS | site.0 }
    }

    pub fn site(self) -> Id {
        Id(self.word & ((1 << Self::SITE_BITS) - 1))
    }

    pub fn bytes(self) -> u64 {
        self.word >> Self::SITE_BITS
    }
}

impl Label {
    pub const NONE: Self = Self { word: 0 };

    pub fn new(module: Id, category: Option<Category>) -> Self {
        Self { word: module.0 << 8 | category.map_or(0, |category| category as u64 + 1) }
    }

    pub fn module(self) -> Id {
        Id(self.word >> 8)
    }

    pub fn category(self) -> Option<Category> {
        Category::ALL.get(usize::from(self.word as u8).checked_sub(1)?).copied()
    }
}

impl Moment {
    pub fn new(steps_ended: u64, phase: Option<Phase>) -> Self {
        Self { word: steps_ended << 8 | phase.map_or(0, |phase| phase as u64 + 1) }
    }

    /// The first is 1.
    pub fn step(self) -> u64 {
        (self.word >> 8) + 1
    }

    pub fn phase(self) -> Option<Phase> {
        Phase::ALL.get(usize::from(self.word as u8).checked_sub(1)?).copied()
    }
}
