//! A book's timeline, at any resolution that is no finer than its own.

use std::vec::Vec;

use crate::layout::book::INTERVALS;
use crate::layout::{Counts, Span};

#[derive(Clone, Debug, Default)]
pub struct Timeline {
    pub(super) merges: u32,
    pub(super) highest: Vec<u64>,
    pub(super) started_ns: u64,
    pub(super) totals: Counts,
}

impl Timeline {
    /// The length of an interval in every timeline of a process that has run for this long.
    pub fn interval_ns(elapsed_ns: u64) -> u64 {
        (elapsed_ns / INTERVALS as u64 + 1).next_power_of_two().max(1 << Span::shift(0))
    }

    /// The highest value of each interval of the process's first `elapsed_ns`.
    pub fn values(&self, elapsed_ns: u64) -> Vec<u64> {
        let interval_ns = Self::interval_ns(elapsed_ns);
        let last = (elapsed_ns / interval_ns) as usize;
        let index_at = |offset_ns: u64| ((offset_ns / interval_ns) as usize).min(last);
        let start_of = |own_index: usize| (own_index as u64).saturating_mul(1 << Span::shift(self.merges));

        let mut values = std::vec![0; last + 1];
        // After the last event, what was live stays so.
        if start_of(self.highest.len()) <= elapsed_ns {
            values[index_at(start_of(self.highest.len()))..].fill(self.totals.live_bytes);
        }
        // A writer that was stopped within an event can leave the timeline one step apart from the totals.
        for (own_index, &bytes) in self.highest.iter().enumerate() {
            let value = &mut values[index_at(start_of(own_index))];
            *value = bytes.min(self.totals.peak_bytes).max(*value);
        }
        values[index_at(self.totals.peak_at_ns.saturating_sub(self.started_ns))] = self.totals.peak_bytes;
        values
    }
}
