//! What a counter set and each of its sites remember about the current stretch. `history` updates it.

use gpualloc_stats::layout::Id;
use gpualloc_stats::write::StretchWriter;

#[derive(Default)]
pub struct Stretches {
    /// The number of allocations at which the stretch ends, unless a step ends it sooner.
    pub due_allocs: u64,
    /// The allocations and frees at the end of the last stretch, and the allocations at the end of the last step.
    pub ended: (u64, u64),
    pub step_ended: u64,
    pub histories: usize,
    pub writer: Option<StretchWriter>,
}

/// What a site has held in the current stretch, and what decides whether that is worth recording.
#[derive(Clone, Copy, Default)]
pub struct Extremes {
    pub least_bytes: u64,
    pub most_bytes: u64,
    pub highest_bytes: u64,
    /// In how many stretches it was higher than ever before.
    pub heights: u8,
    pub history: Id,
}
