//! Divides a counter set's run into stretches, and records what each site held in each.
//!
//! Stretches are measured in allocations, not in time, so a program gives the same history on any machine. Where steps
//! are counted, a stretch ends with a step, so that its floor leaves out all that a step takes and gives back.

use gpualloc_stats::layout::{Held, Id, Progress};
use gpualloc_stats::write::{StatsFile, StretchWriter};

use crate::Process;
use crate::counter_set::State;
use crate::rows::Site;
use crate::stretches::{Extremes, Stretches};

/// A stretch is at least this part of the allocations so far.
const PART: u64 = 512;
/// The end of a stretch visits every site. This bounds the visits for each allocation.
const SITES_PER_ALLOC: u64 = 32;
/// A stretch waits for its step's end until the step is this many times as long as the one before.
const PATIENCE: u64 = 3;

/// In a counter set. Those beyond the first are only for sites that have reached a new height again and again.
const HISTORIES: [usize; 2] = [1024, 4096];
const HEIGHTS_FOR_A_LATE_HISTORY: u8 = 5;

impl State {
    pub fn end_step(&mut self, process: &Process) {
        let allocs = self.writer.totals().allocs;
        let in_step = allocs - core::mem::replace(&mut self.stretches.allocs_at_step_end, allocs).min(allocs);
        if allocs >= self.stretches.allocs_at_aligned_end + self.quota() {
            self.stretches.allocs_at_aligned_end = allocs;
            self.end_stretch(process);
        }
        self.stretches.due_allocs = allocs + self.quota() + PATIENCE * in_step;
    }

    /// Gives how far the run has come.
    #[cold]
    pub fn end_stretch(&mut self, process: &Process) -> Progress {
        let totals = *self.writer.totals();
        let (allocs, frees) = (totals.allocs, totals.frees);
        let before = self.stretches.last_end;
        let new_frees = frees.wrapping_sub(core::mem::replace(&mut self.stretches.frees_at_last_end, frees));
        let end = Progress { allocs, ..process.advance(allocs.wrapping_sub(before.allocs), new_frees) };
        (self.stretches.last_end, self.stretches.due_allocs) = (end, allocs + self.quota());
        // What a step frees after its last allocation belongs to that step.
        if allocs > before.allocs || (allocs > 0 && end.steps > before.steps) {
            self.record_stretch(process.stats, end);
        }
        end
    }

    fn quota(&self) -> u64 {
        (self.writer.totals().allocs / PART).max(self.rows.sites().len() as u64 / SITES_PER_ALLOC).max(1)
    }

    fn record_stretch(&mut self, stats: &StatsFile, end: Progress) -> Option<()> {
        let Stretches { histories, moved, writer, .. } = &mut self.stretches;
        if writer.is_none() {
            *writer = StretchWriter::new(stats, self.writer.id());
        }
        let (writer, sites) = (writer.as_mut()?, self.rows.sites_mut());
        for site in sites.iter_mut().filter(|site| site.extremes.history == Id::NONE) {
            if site.extremes.earns_history(*histories) {
                site.extremes.history = StretchWriter::add_history(stats, site.record).unwrap_or_default();
                *histories += 1;
                // What it had kept so far was in the sum of the others, which must not seem to have given that back.
                let Extremes { least_bytes: bytes, fewest_blocks: blocks, .. } = site.extremes;
                if *histories > HISTORIES[0] {
                    *moved = add(
                        *moved,
                        Held {
                            least_bytes: bytes,
                            fewest_blocks: blocks,
                            most_bytes: bytes,
                            last_bytes: bytes,
                            last_blocks: blocks,
                        },
                    );
                }
            }
        }
        let recorded = sites.iter().filter(|site| site.extremes.history != Id::NONE);
        let others = sites.iter().filter(|site| site.extremes.history == Id::NONE).map(held).fold(*moved, add);
        writer.add(end, recorded.map(|site| (site.extremes.history, held(site))), others);
        for Site { extremes, live_bytes, live_blocks, .. } in sites {
            (extremes.least_bytes, extremes.most_bytes) = (*live_bytes, *live_bytes);
            extremes.fewest_blocks = *live_blocks;
        }
        Some(())
    }
}

fn held(site: &Site) -> Held {
    let Extremes { least_bytes, fewest_blocks, most_bytes, .. } = site.extremes;
    Held { least_bytes, fewest_blocks, most_bytes, last_bytes: site.live_bytes, last_blocks: site.live_blocks }
}

fn add(a: Held, b: Held) -> Held {
    Held {
        least_bytes: a.least_bytes.saturating_add(b.least_bytes),
        fewest_blocks: a.fewest_blocks.saturating_add(b.fewest_blocks),
        most_bytes: a.most_bytes.saturating_add(b.most_bytes),
        last_bytes: a.last_bytes.saturating_add(b.last_bytes),
        last_blocks: a.last_blocks.saturating_add(b.last_blocks),
    }
}

impl Extremes {
    /// Most sites only ever give back what they take. A second height covers a block that is freed before its larger
    /// successor is made.
    fn earns_history(&mut self, histories: usize) -> bool {
        if self.most_bytes > self.highest_bytes {
            (self.highest_bytes, self.heights) = (self.most_bytes, self.heights.saturating_add(1));
        }
        let [any, persistent] = HISTORIES.map(|limit| histories < limit);
        any && (self.least_bytes > 0 || self.heights > 1) || persistent && self.heights >= HEIGHTS_FOR_A_LATE_HISTORY
    }
}
