//! A pool whose own counters can be read, but of whose blocks only some can be seen.
//!
//! The layer's totals are the pool's. Blocks that are seen are charged as usual, as far as those totals cover them, and
//! one more site holds the rest.

use gpualloc_stats::field;
use gpualloc_stats::layout::Label;
use gpualloc_stats::write::{self, Reading};

use super::Tracker;
use crate::{Block, Booking, Caller};

/// What may be charged after a reading without passing the pool's own figures.
pub struct Chargeable {
    /// Bytes that may be charged to blocks which stay live.
    pub live_bytes: u64,
    /// Beyond that, for a block that is freed again at once.
    pub passing_bytes: u64,
    pub peak_rose: bool,
}

impl Tracker<'_> {
    /// Takes over the pool's figures, less `coming_bytes`, which the caller is about to charge. `rest` names the site
    /// of all that is in no block. Until those are charged, no other thread may observe or charge in this place.
    pub fn observed(
        &self,
        rest: &impl Caller,
        booking: Booking,
        reading: Reading,
        coming_bytes: u64,
    ) -> Option<Chargeable> {
        let (counter_set, now_ns) =
            (self.process.counter_set(booking.device, booking.layer)?, self.process.host.now_ns());
        let (rest, mut state) = self.row(rest, counter_set, Label::NONE);
        let (row, before) = (state.rows.row(rest)?, *state.writer.totals());
        if state.writer.changes() == 0 {
            self.process.stats.set(counter_set.record, field!(CounterSet.polled), 1u64);
        }
        let peak_bytes = reading.peak_bytes.max(reading.live_bytes);
        self.before_rise(counter_set, &mut state, peak_bytes, booking);

        let rows = write::Rows { thread: counter_set.other_threads, site: row.record };
        let without_coming = reading.live_bytes.saturating_sub(coming_bytes);
        let highest = state.writer.observe(rows, Reading { live_bytes: without_coming, peak_bytes, ..reading }, now_ns);
        state.window_bytes = state.window_bytes.max(highest);
        let live_bytes = state.writer.totals().live_bytes;
        let site = state.rows.site_mut(row.site)?;
        site.live_bytes = site.live_bytes.wrapping_add(live_bytes).wrapping_sub(before.live_bytes);
        site.extremes.least_bytes = site.extremes.least_bytes.min(site.live_bytes);
        site.extremes.most_bytes = site.extremes.most_bytes.max(site.live_bytes);
        Some(Chargeable {
            live_bytes: reading.live_bytes.saturating_sub(live_bytes),
            passing_bytes: peak_bytes.saturating_sub(reading.live_bytes.max(live_bytes)),
            peak_rose: peak_bytes > before.peak_bytes,
        })
    }

    /// For a peak that was read before this block's allocation or free was counted, but came after it. Moves the
    /// block's part of that peak from the rest to its site, or the other way.
    #[cold]
    pub fn correct_peak(&self, rest: &impl Caller, block: Block, was_live: bool) -> Option<()> {
        let (rest, mut state) =
            self.row(rest, self.process.counter_set_numbered(block.counter_set.into())?, Label::NONE);
        let (rest, own) = (state.rows.row(rest)?.record, state.rows.row(block.row)?.record);
        let (from, to) = if was_live { (rest, own) } else { (own, rest) };
        if from != to {
            state.writer.move_at_peak(from, to, block.bytes);
        }
        Some(())
    }
}
