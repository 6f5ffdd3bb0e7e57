//! A counter set's timeline, at any resolution that is no finer than its own.

use std::io;

use gpualloc_model::Category;

use super::image::{Image, Source, read};
use crate::layout::*;

#[derive(Clone, Debug, Default)]
pub struct Timeline {
    merges: u32,
    highest: Vec<u64>,
    /// How often its intervals have been merged, and those intervals.
    categories: Option<(u32, Vec<CategoryInterval>)>,
    started_ns: u64,
    totals: Counts,
}

impl Timeline {
    pub(super) fn read(
        image: &Image,
        id: Id,
        record: &CounterSet,
        started_ns: u64,
        totals: Counts,
    ) -> io::Result<Self> {
        let span = Span::unpack(record.span);
        let highest = image.words(id.word() + counter_set::timeline(span.side), span.intervals)?;
        let categories = || {
            let span = Span::unpack(image.record::<CategoryTimeline>(record.categories)?.span);
            let first = record.categories.word() + CategoryTimeline::TAIL;
            let word = |index| first + (span.side * INTERVALS + index) * words::<CategoryInterval>();
            let intervals = (0..span.intervals).map(|index| read(image, word(index)));
            io::Result::Ok((span.merges, intervals.collect::<io::Result<_>>()?))
        };
        let categories = (record.categories != Id::NONE).then(categories).transpose()?;
        Ok(Self { merges: span.merges, highest, categories, started_ns, totals })
    }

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

    /// For each of [`values`](Self::values), its bytes by category. `live` and `at_peak` come from the counter set's
    /// sites.
    pub fn categories(
        &self,
        elapsed_ns: u64,
        live: [u64; CATEGORIES],
        at_peak: [u64; CATEGORIES],
    ) -> Option<Vec<[u64; CATEGORIES]>> {
        let ((merges, intervals), totals) = (self.categories.as_ref()?, self.values(elapsed_ns));
        let mut highest = std::vec![None::<&CategoryInterval>; totals.len()];
        for (own_index, interval) in intervals.iter().enumerate() {
            let start_ns = (own_index as u64).saturating_mul(1 << Span::shift(*merges));
            let slot = &mut highest[((start_ns / Self::interval_ns(elapsed_ns)) as usize).min(totals.len() - 1)];
            *slot = slot.filter(|earlier| earlier.total_bytes >= interval.total_bytes).or(Some(interval));
        }
        let peak_ns = self.totals.peak_at_ns.saturating_sub(self.started_ns);
        let peak_index = ((peak_ns / Self::interval_ns(elapsed_ns)) as usize).min(totals.len() - 1);
        let split = |(index, (total_bytes, interval)): (usize, (u64, Option<&CategoryInterval>))| {
            let recorded = interval.map_or(live, |interval| interval.bytes);
            adding_up_to(total_bytes, if index == peak_index { at_peak } else { recorded })
        };
        Some(totals.into_iter().zip(highest).enumerate().map(split).collect())
    }
}

/// An interval that was being written during the copy can be one block off.
fn adding_up_to(total_bytes: u64, mut bytes: [u64; CATEGORIES]) -> [u64; CATEGORIES] {
    let mut left = total_bytes;
    for part in &mut bytes {
        *part = left.min(*part);
        left -= *part;
    }
    bytes[Category::Other as usize] += left;
    bytes
}
