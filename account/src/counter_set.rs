//! One layer on one device: its lock, and all that an event changes under it.

use alloc::vec::Vec;
use core::ffi::CStr;

use gpualloc_model::{Category, Layer};
use gpualloc_stats::field;
use gpualloc_stats::layout::{CATEGORIES, Id, Label, ParentUsage, Share, SiteBytes, ThreadRow, UNKNOWN};
use gpualloc_stats::write::{self, CategoryWriter, Change, CounterSetWriter, Lock, StatsFile, Tally};

use crate::map::Map;
use crate::rows::{RowIndex, Rows, SiteIndex};
use crate::stream_pools::StreamPools;
use crate::stretches::Stretches;
use crate::{Ordinal, heap};

#[repr(align(64))]
pub struct CounterSet {
    pub number: usize,
    pub record: Id,
    pub layer: Layer,
    pub name: &'static CStr,
    pub device: Option<Ordinal>,
    /// Its sites name the library that asked, so that a pool can be told from its neighbours.
    pub wants_library: bool,
    /// Only the driver's layer is added up over a job.
    pub tallies: Vec<Tally>,
    /// For threads past the limit. It is made first, so that totals stay exact when room runs out.
    pub other_threads: Id,
    pub state: Lock<State>,
}

#[repr(C, align(64))]
pub struct State {
    pub writer: CounterSetWriter,
    /// The most that was live since a region last began or ended.
    pub window_bytes: u64,
    pub rows: Rows,
    pub stretches: Stretches,
    pub row_by_fingerprint: Map<RowIndex>,
    pub site_by_fingerprint: Map<SiteIndex>,
    /// By thread number.
    thread_rows: Vec<Id>,
    /// None until a block has a category.
    pub categories: Option<CategoryWriter>,
    /// What the last parent usage showed: the parent counter set's number of changes, and the pool's size.
    pub parent_usage_of: Option<(u64, Option<u64>)>,
    pub stream_pools: StreamPools,
}

impl CounterSet {
    /// `device` is its ordinal, record and UUID.
    pub fn new(
        stats: &StatsFile,
        number: usize,
        device: Option<(Ordinal, Id, [u8; 16])>,
        layer: Layer,
        name: &'static CStr,
    ) -> Option<Self> {
        let writer =
            CounterSetWriter::new(stats, device.map_or(Id::NONE, |(_, record, _)| record), name.to_str().ok()?)?;
        let record = writer.id();
        stats.set(record, field!(CounterSet.layer_number), layer as u64);
        let other_threads = stats.append(ThreadRow { counter_set: record, ..Default::default() })?;
        let shared = device.filter(|_| layer == Layer::Driver);
        let tallies = heap::collect(shared.into_iter().flat_map(|(.., uuid)| Tally::join_all(stats, uuid)))?;
        let state = Lock::new(State {
            writer,
            window_bytes: 0,
            rows: Rows::new(stats, record)?,
            stretches: Stretches::default(),
            row_by_fingerprint: Map::default(),
            site_by_fingerprint: Map::default(),
            thread_rows: Vec::new(),
            categories: None,
            parent_usage_of: None,
            stream_pools: StreamPools::default(),
        });
        let (device, wants_library) = (device.map(|device| device.0), !layer.is_pool() || layer.is_parent());
        Some(Self { number, record, layer, name, device, wants_library, tallies, other_threads, state })
    }

    /// Gives the live bytes after it.
    #[inline(always)]
    pub fn apply(&self, state: &mut State, thread: Id, row: RowIndex, change: Change, now_ns: u64) -> Option<u64> {
        let row = state.rows.row(row)?;
        state.writer.apply(write::Rows { thread, site: row.record }, change, now_ns);
        let signed_bytes = match change {
            Change::Alloc(bytes) => bytes as i64,
            Change::Free(bytes) => -(bytes as i64),
            Change::Spike(_) => 0,
        };
        let site = state.rows.site_mut(row.site)?;
        site.live_bytes = site.live_bytes.wrapping_add_signed(signed_bytes);
        match change {
            Change::Alloc(_) => {
                site.live_blocks = site.live_blocks.wrapping_add(1);
                site.extremes.most_bytes = site.extremes.most_bytes.max(site.live_bytes);
            }
            Change::Free(_) => {
                site.live_blocks = site.live_blocks.wrapping_sub(1);
                site.extremes.least_bytes = site.extremes.least_bytes.min(site.live_bytes);
                site.extremes.fewest_blocks = site.extremes.fewest_blocks.min(site.live_blocks);
            }
            Change::Spike(_) => {}
        }
        if let Some(categories) = &mut state.categories {
            categories.apply(category_of(row.label), signed_bytes, state.writer.changes(), now_ns);
        }
        let live_bytes = state.writer.totals().live_bytes;
        state.window_bytes = state.window_bytes.max(live_bytes);
        self.tallies.iter().for_each(|tally| tally.show(live_bytes));
        Some(live_bytes)
    }

    pub fn thread_row(&self, state: &mut State, stats: &StatsFile, number: usize, thread: Id) -> Id {
        match state.thread_rows.get(number) {
            Some(&row) if row != Id::NONE => row,
            _ => self.add_thread_row(state, stats, number, thread).unwrap_or(self.other_threads),
        }
    }

    #[cold]
    fn add_thread_row(&self, state: &mut State, stats: &StatsFile, number: usize, thread: Id) -> Option<Id> {
        while state.thread_rows.len() <= number {
            heap::push(&mut state.thread_rows, Id::NONE)?;
        }
        let row = (thread != Id::NONE)
            .then(|| stats.append(ThreadRow { counter_set: self.record, thread, ..Default::default() }));
        let slot = state.thread_rows.get_mut(number)?;
        *slot = row.flatten().unwrap_or(self.other_threads);
        Some(*slot)
    }
}

fn category_of(label: Label) -> Category {
    label.category().unwrap_or(Category::Other)
}

impl State {
    /// None if there is no room for a new row.
    pub fn row_of(&mut self, stats: &StatsFile, site: SiteIndex, label: Label) -> Option<RowIndex> {
        if self.categories.is_none() && label.category().is_some() {
            self.start_categories(stats);
        }
        self.rows.find_or_add_row(stats, site, label)
    }

    #[cold]
    fn start_categories(&mut self, stats: &StatsFile) {
        self.categories = CategoryWriter::new(stats, self.writer.id(), self.writer.totals().live_bytes);
    }

    /// Gives a live block another label, and so another row. `made_by` is the number of the event that made it.
    pub fn move_block(
        &mut self,
        stats: &StatsFile,
        from: RowIndex,
        label: Label,
        bytes: u64,
        made_by: u64,
    ) -> Option<RowIndex> {
        let old = self.rows.row(from)?;
        let to = self.row_of(stats, old.site, label)?;
        if to != from {
            self.writer.move_block(old.record, self.rows.row(to)?.record, bytes, made_by);
            if let Some(categories) = &mut self.categories {
                categories.move_block(category_of(old.label), category_of(label), bytes, made_by);
            }
        }
        Some(to)
    }

    /// Adds to the bytes that were never freed and ended with their owner, or takes some back.
    pub fn count_reclaimed(&mut self, stats: &StatsFile, row: RowIndex, change: i64) -> Option<()> {
        let site = self.rows.site_mut(self.rows.row(row)?.site)?.record;
        for (record, field) in
            [(site, field!(Site.reclaimed_bytes)), (self.writer.id(), field!(CounterSet.reclaimed_bytes))]
        {
            stats.set(record, field, stats.get::<u64>(record, field).saturating_add_signed(change));
        }
        Some(())
    }

    #[inline(never)]
    pub fn change_stream_pools(&mut self, stats: &StatsFile, change: impl FnOnce(&mut StreamPools)) {
        change(&mut self.stream_pools);
        stats.set(self.writer.id(), field!(CounterSet.kept), self.stream_pools.kept(None));
    }

    pub fn bytes_by_category(&self) -> [u64; CATEGORIES] {
        self.categories.as_ref().map(CategoryWriter::live_bytes).unwrap_or_default()
    }

    pub fn holders(&self) -> Option<Vec<SiteBytes>> {
        let holding = self.rows.sites().iter().filter(|site| site.live_bytes != 0);
        heap::collect(holding.map(|site| SiteBytes::new(site.record, site.live_bytes)))
    }

    /// This counter set as the memory beneath a pool.
    pub fn as_parent_usage(&self) -> ParentUsage {
        let total_bytes = self.writer.totals().live_bytes;
        let kept = self.stream_pools.kept(None);
        let mut parent_usage = ParentUsage { pool_bytes: UNKNOWN, total_bytes, kept, ..Default::default() };
        self.rows.sites().iter().for_each(|site| add_share(&mut parent_usage.libraries, site.library, site.live_bytes));
        parent_usage
    }
}

/// Adds to an owner's share in a list that keeps the largest first. A newcomer to a full list may displace the last.
fn add_share(shares: &mut [Share], owner: Id, bytes: u64) {
    if bytes == 0 {
        return;
    }
    match shares.iter_mut().find(|share| share.owner == owner && share.bytes != 0) {
        Some(share) => share.bytes = share.bytes.saturating_add(bytes),
        None => match shares.last_mut() {
            Some(last) if last.bytes < bytes => *last = Share { owner, bytes },
            _ => return,
        },
    }
    shares.sort_unstable_by_key(|share| core::cmp::Reverse(share.bytes));
}
