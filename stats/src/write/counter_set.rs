//! Counts one layer on one device, so that its sums add up wherever the writer is stopped.

use core::sync::atomic::Ordering::{Relaxed, Release};
use core::sync::atomic::{AtomicU64, fence};

use super::mapping::{Mapping, load, store};
use super::stats_file::StatsFile;
use super::timeline::Timeline;
use crate::field;
use crate::layout::*;

/// The [`ThreadRow`] and [`SiteRow`] that a block is charged to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rows {
    pub thread: Id,
    pub site: Id,
}

#[derive(Clone, Copy, Debug)]
pub enum Change {
    Alloc(u64),
    Free(u64),
    /// Bytes that were held for a moment without an event.
    Spike(u64),
}

/// The figures of a layer whose owner does the counting.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub live_bytes: u64,
    pub peak_bytes: u64,
    pub allocs: u64,
}

type Line = [AtomicU64; LINE_WORDS];

/// The caller keeps it under a lock.
pub struct CounterSetWriter {
    // With their sizes known, an event needs only two checks of bounds.
    lines: &'static [Line; MAX_FILE_BYTES / size_of::<Line>()],
    record: &'static [AtomicU64; counter_set::WORDS],
    id: Id,
    published: u64,
    totals: Counts,
    last_alloc_ns: u64,
    timeline: Timeline<u64>,
    /// The number of the event that set the peak.
    peak_event: u64,
    parent_usage_side: usize,
    /// Only in a layer whose owner does the counting: what it holds beyond the blocks that were charged.
    rest_bytes: Option<u64>,
}

impl CounterSetWriter {
    pub fn new(stats: &StatsFile, device: Id, layer: &str) -> Option<Self> {
        let id = stats.counter_set(device, stats.text(layer.as_bytes())?)?;
        Some(Self {
            lines: stats.mapping.0.as_chunks().0.first_chunk()?,
            record: stats.mapping.0.get(id.word()..)?.first_chunk()?,
            id,
            published: 0,
            totals: Counts::default(),
            last_alloc_ns: 0,
            timeline: Timeline::new(stats, id.word() + field!(CounterSet.span), id.word() + counter_set::timeline(0)),
            peak_event: 0,
            parent_usage_side: 0,
            rest_bytes: None,
        })
    }

    pub fn id(&self) -> Id {
        self.id
    }

    pub fn totals(&self) -> &Counts {
        &self.totals
    }

    /// How many changes there have been.
    pub fn changes(&self) -> u64 {
        self.published
    }

    #[inline(always)]
    pub fn apply(&mut self, rows: Rows, change: Change, now_ns: u64) {
        let Some((thread_row, site_row)) = self.counts_of(rows.thread).zip(self.counts_of(rows.site)) else { return };
        let (mut thread, mut site): (Counts, _) = (load(thread_row), self.about_to_change(site_row));

        let (before, earlier_peak_bytes) = (self.totals.live_bytes, self.totals.peak_bytes);
        let mut highest = before;
        match change {
            Change::Alloc(bytes) => {
                self.totals.add(bytes, now_ns);
                // An owner that counts for itself has counted this block already.
                self.totals.allocs = self.totals.allocs.wrapping_sub(self.rest_bytes.is_some().into());
                thread.add(bytes, now_ns);
                site.live_bytes = site.live_bytes.wrapping_add(bytes);
                site.allocs = site.allocs.wrapping_add(1);
                site.live_blocks = site.live_blocks.wrapping_add(1);
                self.last_alloc_ns = now_ns;
                highest = self.totals.live_bytes;
            }
            Change::Free(bytes) => {
                self.totals.remove(bytes);
                thread.remove(bytes);
                site.live_bytes = site.live_bytes.wrapping_sub(bytes);
                site.live_blocks = site.live_blocks.wrapping_sub(1);
            }
            Change::Spike(bytes) => {
                highest = before.wrapping_add(bytes);
                if highest > self.totals.peak_bytes {
                    self.totals.reach(highest, now_ns);
                    site.saved_bytes = site.live_bytes.wrapping_add(bytes);
                    site.saved_for_peak = highest;
                }
            }
        }
        self.publish(rows.thread.0 | rows.site.0 << 32, thread, site);
        store(thread_row, thread, Relaxed);
        store(site_row, site, Relaxed);
        if self.totals.peak_bytes != earlier_peak_bytes {
            self.peak_event = self.published;
        }
        self.timeline.advance(now_ns, &before);
        self.timeline.raise(&highest);
    }

    /// Moves a live block between two site rows. `made_by` is the number of the event that allocated it: if that is no
    /// later than the peak, the block was part of the peak, and moves there too.
    pub fn move_block(&mut self, from: Id, to: Id, bytes: u64, made_by: u64) {
        let Some((old_row, new_row)) = self.counts_of(from).zip(self.counts_of(to)) else { return };
        let at_peak_bytes = if made_by <= self.peak_event { bytes } else { 0 };
        let changed = |row, change: fn(u64, u64) -> u64| {
            let counts = self.about_to_change(row);
            SiteCounts {
                live_bytes: change(counts.live_bytes, bytes),
                saved_bytes: change(counts.saved_bytes, at_peak_bytes),
                allocs: change(counts.allocs, 1),
                live_blocks: change(counts.live_blocks, 1),
                ..counts
            }
        };
        let (old, new) = (changed(old_row, u64::wrapping_sub), changed(new_row, u64::wrapping_add));
        self.publish(from.0 | to.0 << 32, bytemuck::cast(old), new);
        store(old_row, old, Relaxed);
        store(new_row, new, Relaxed);
    }

    /// Of a thread row or a site row.
    #[inline(always)]
    fn counts_of(&self, row: Id) -> Option<&'static [AtomicU64]> {
        const { assert!(field!(ThreadRow.counts) == field!(SiteRow.counts)) };
        self.lines.get(row.0 as usize)?.get(field!(SiteRow.counts)..)
    }

    /// A site row's counts, with what it held at the peak saved.
    #[inline(always)]
    fn about_to_change(&self, row: &[AtomicU64]) -> SiteCounts {
        let (counts, peak_bytes): (SiteCounts, _) = (load(row), self.totals.peak_bytes);
        SiteCounts { saved_bytes: counts.at_peak(peak_bytes), saved_for_peak: peak_bytes, ..counts }
    }

    /// For a layer whose owner does the counting. `rest` takes what the other rows do not hold, and the total never
    /// falls below those. Returns the most that the layer is known to have held since the last call.
    pub fn observe(&mut self, rest: Rows, reading: Reading, now_ns: u64) -> u64 {
        let before = self.totals;
        let charged_bytes = before.live_bytes.wrapping_sub(*self.rest_bytes.get_or_insert(0));
        let live_bytes = reading.live_bytes.max(charged_bytes);
        let highest =
            if reading.peak_bytes > before.peak_bytes { reading.peak_bytes.max(live_bytes) } else { live_bytes };
        let unchanged =
            (live_bytes, reading.allocs) == (before.live_bytes, before.allocs) && highest <= before.peak_bytes;
        let rows = self.counts_of(rest.thread).zip(self.counts_of(rest.site));
        let Some((thread_row, site_row)) = rows.filter(|_| !unchanged || self.published == 0) else { return highest };

        let (mut thread, mut site): (Counts, _) = (load(thread_row), self.about_to_change(site_row));
        let change = live_bytes.wrapping_sub(before.live_bytes);
        thread.live_bytes = thread.live_bytes.wrapping_add(change);
        site.live_bytes = site.live_bytes.wrapping_add(change);
        if highest > before.peak_bytes {
            self.totals.reach(highest, now_ns);
            site.saved_bytes = site.live_bytes.wrapping_add(highest - live_bytes);
            site.saved_for_peak = highest;
            self.peak_event = self.published + 1;
        }
        if reading.allocs != before.allocs {
            self.last_alloc_ns = now_ns;
        }
        (self.totals.live_bytes, self.totals.allocs) = (live_bytes, reading.allocs);
        self.rest_bytes = Some(live_bytes - charged_bytes);
        self.publish(rest.thread.0 | rest.site.0 << 32, thread, site);
        store(thread_row, thread, Relaxed);
        store(site_row, site, Relaxed);
        self.timeline.advance(now_ns, &before.live_bytes);
        self.timeline.raise(&highest);
        highest
    }

    /// Moves up to `bytes` between what two site rows held at the peak.
    pub fn move_at_peak(&mut self, from: Id, to: Id, bytes: u64) {
        let Some((old_row, new_row)) = self.counts_of(from).zip(self.counts_of(to)) else { return };
        let (mut old, mut new) = (self.about_to_change(old_row), self.about_to_change(new_row));
        let bytes = bytes.min(old.saved_bytes);
        old.saved_bytes -= bytes;
        new.saved_bytes = new.saved_bytes.wrapping_add(bytes);
        self.publish(from.0 | to.0 << 32, bytemuck::cast(old), new);
        store(old_row, old, Relaxed);
        store(new_row, new, Relaxed);
    }

    #[inline(always)]
    fn publish(&mut self, rows: u64, thread: Counts, site: SiteCounts) {
        self.published += 1;
        let event = Event { rows, totals: self.totals, last_alloc_ns: self.last_alloc_ns, thread, site };
        let (record, number) = (self.record, self.published);
        store(record.get(counter_set::event(number)..).unwrap_or_default(), event, Relaxed);
        Mapping(record).store(field!(CounterSet.published), number);
        // The rows, and the next event, come after the number. tests/ring_model.rs checks these orders.
        fence(Release);
    }

    /// Call it before the change that raises the peak to `parent_usage.from_peak`.
    pub fn set_parent_usage(&mut self, parent_usage: ParentUsage) {
        self.parent_usage_side ^= 1;
        Mapping(self.record).rewrite(counter_set::parent_usage(self.parent_usage_side), parent_usage);
    }
}

// The program can scribble on rows, so their arithmetic must not be able to overflow.
impl Counts {
    #[inline(always)]
    fn add(&mut self, bytes: u64, now_ns: u64) {
        self.live_bytes = self.live_bytes.wrapping_add(bytes);
        self.allocs = self.allocs.wrapping_add(1);
        self.reach(self.live_bytes, now_ns);
    }

    #[inline(always)]
    fn remove(&mut self, bytes: u64) {
        self.live_bytes = self.live_bytes.wrapping_sub(bytes);
        self.frees = self.frees.wrapping_add(1);
    }

    #[inline(always)]
    fn reach(&mut self, bytes: u64, now_ns: u64) {
        if bytes > self.peak_bytes {
            self.peak_bytes = bytes;
            self.peak_at_ns = now_ns;
        }
    }
}
