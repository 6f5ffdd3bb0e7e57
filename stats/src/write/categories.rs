//! A counter set's live bytes by category, and their timeline.

use core::mem::offset_of;

use gpualloc_model::Category;

use super::mapping::Mapping;
use super::stats_file::StatsFile;
use super::timeline::{Timeline, Value};
use crate::field;
use crate::layout::{CATEGORIES, CategoryInterval, CategoryTimeline, INTERVALS, Id, Record, words};

impl Value for CategoryInterval {
    fn bytes(&self) -> u64 {
        self.total_bytes
    }
}

/// The caller keeps it under the counter set's lock. `event` is always the number of the counter set's newest event.
pub struct CategoryWriter {
    mapping: Mapping,
    now: CategoryInterval,
    highest: CategoryInterval,
    timeline: Timeline<CategoryInterval>,
}

impl CategoryWriter {
    /// What is live by now counts as `other`.
    pub fn new(stats: &StatsFile, counter_set: Id, live_bytes: u64) -> Option<Self> {
        let id = stats.append_with_tail(CategoryTimeline::default(), 2 * INTERVALS * words::<CategoryInterval>())?;
        stats.set(counter_set, field!(CounterSet.categories), id);
        let (span_at, sides_at) = (id.word() + field!(CategoryTimeline.span), id.word() + CategoryTimeline::TAIL);
        let timeline = Timeline::new(stats, span_at, sides_at);
        let now = CategoryInterval { total_bytes: live_bytes, ..Default::default() };
        let mut writer = Self { mapping: stats.mapping, now, highest: now, timeline };
        writer.add(Category::Other, live_bytes as i64);
        writer.highest = writer.now;
        Some(writer)
    }

    pub fn live_bytes(&self) -> [u64; CATEGORIES] {
        self.now.bytes
    }

    /// What each held when the counter set was at this peak. One that came before any category was all `other`.
    pub fn at_peak_bytes(&self, peak_bytes: u64) -> [u64; CATEGORIES] {
        let all_other = Category::ALL.map(|category| if category == Category::Other { peak_bytes } else { 0 });
        if self.highest.total_bytes == peak_bytes { self.highest.bytes } else { all_other }
    }

    /// `change` is negative for a free.
    #[inline(always)]
    pub fn apply(&mut self, category: Category, change: i64, event: u64, now_ns: u64) {
        self.timeline.advance(now_ns, &self.now);
        self.now.event = event;
        self.now.total_bytes = self.now.total_bytes.wrapping_add_signed(change);
        self.add(category, change);
        self.timeline.raise(&self.now);
        if self.now.total_bytes > self.highest.total_bytes {
            self.highest = self.now;
        }
    }

    /// Also corrects each interval whose highest instant the block was part of. `made_by` is the event that made it.
    pub fn move_block(&mut self, from: Category, to: Category, bytes: u64, made_by: u64) {
        const EVENT: usize = offset_of!(CategoryInterval, event) / 8;
        const BYTES: usize = offset_of!(CategoryInterval, bytes) / 8;
        for (category, change) in [(from, -(bytes as i64)), (to, bytes as i64)] {
            self.add(category, change);
            if let Some(bytes) = self.highest.bytes.get_mut(category as usize).filter(|_| self.highest.event >= made_by)
            {
                *bytes = bytes.wrapping_add_signed(change);
            }
            for at in self.timeline.newest_first().take_while(|at| self.mapping.load::<u64>(at + EVENT) >= made_by) {
                let word = at + BYTES + category as usize;
                self.mapping.store(word, self.mapping.load::<u64>(word).wrapping_add_signed(change));
            }
        }
    }

    #[inline(always)]
    fn add(&mut self, category: Category, change: i64) {
        if let Some(bytes) = self.now.bytes.get_mut(category as usize) {
            *bytes = bytes.wrapping_add_signed(change);
        }
    }
}
