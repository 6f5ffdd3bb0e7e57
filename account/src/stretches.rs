//! What a counter set and each of its sites remember about the current stretch. `history` updates it.

use gpualloc_stats::layout::{Held, Id, Progress};
use gpualloc_stats::write::StretchWriter;

#[derive(Default)]
pub struct Stretches {
    /// The number of allocations at which the stretch ends, unless a step ends it sooner.
    pub due_allocs: u64,
    /// Of the last stretch.
    pub last_end: Progress,
    pub frees_at_last_end: u64,
    pub allocs_at_step_end: u64,
    /// At the last end of a step that also ended a stretch.
    pub allocs_at_aligned_end: u64,
    pub histories: usize,
    /// What the sites that got a late history had kept by then.
    pub moved: Held,
    pub writer: Option<StretchWriter>,
}

/// What a site has held in the current stretch, and what decides whether that is worth recording.
#[derive(Clone, Copy, Default)]
pub struct Extremes {
    pub least_bytes: u64,
    pub fewest_blocks: u64,
    pub most_bytes: u64,
    pub highest_bytes: u64,
    /// In how many stretches it was higher than ever before.
    pub heights: u8,
    pub history: Id,
}
