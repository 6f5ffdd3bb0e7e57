//! One layer on one device: its lock, and the private indexes to its rows.

use alloc::vec::Vec;

use gpualloc_stats::field;
use gpualloc_stats::layout::{Backdrop, Id, Share, SiteCounts, SiteRow, ThreadRow, UNKNOWN};
use gpualloc_stats::write::{BookWriter, Change, Lock, Rows, Segment, Tally};

use super::Layer;
use super::process::Device;
use super::sites::{Site, Sites};
use crate::heap;

#[repr(align(64))]
pub struct Book {
    pub number: usize,
    pub record: Id,
    pub layer: Layer,
    pub device: Option<&'static Device>,
    /// Only the driver's layer is added up over a job.
    pub tallies: Vec<Tally>,
    /// For threads and sites past the limits. They are made first, so that totals stay exact when room runs out.
    pub other_rows: Rows,
    pub state: Lock<State>,
}

#[repr(C, align(64))]
pub struct State {
    pub writer: BookWriter,
    /// The most that was live since a region last began or ended.
    pub window_bytes: u64,
    pub sites: Sites,
    /// By thread number.
    thread_rows: Vec<Id>,
    /// What the last backdrop showed: the driver book's number of changes, and the pool's size.
    pub backdrop_of: Option<(u64, Option<u64>)>,
}

impl Book {
    pub fn new(segment: &Segment, number: usize, device: Option<&'static Device>, layer: Layer) -> Option<Self> {
        let writer = BookWriter::new(segment, device.map_or(Id::NONE, |device| device.record), layer.name())?;
        let record = writer.id();
        let other_rows = Rows {
            thread: segment.append(ThreadRow { book: record, ..Default::default() })?,
            site: segment.append(SiteRow { book: record, ..Default::default() })?,
        };
        let shared = device.filter(|_| layer == Layer::Driver);
        let tallies = heap::collect(shared.into_iter().flat_map(|device| Tally::join_all(segment, device.uuid)))?;
        let sites = Sites::new(Site { row: other_rows.site, library: Id::NONE })?;
        let state = Lock::new(State { writer, window_bytes: 0, sites, thread_rows: Vec::new(), backdrop_of: None });
        Some(Self { number, record, layer, device, tallies, other_rows, state })
    }

    /// Gives the live bytes after it.
    #[inline(always)]
    pub fn apply(&self, state: &mut State, rows: Rows, change: Change, now_ns: u64) -> u64 {
        state.writer.apply(rows, change, now_ns);
        let live_bytes = state.writer.totals().live_bytes;
        state.window_bytes = state.window_bytes.max(live_bytes);
        self.tallies.iter().for_each(|tally| tally.show(live_bytes));
        live_bytes
    }

    #[inline]
    pub fn thread_row(&self, state: &mut State, segment: &Segment, number: usize, thread: Id) -> Id {
        match state.thread_rows.get(number) {
            Some(&row) if row != Id::NONE => row,
            _ => self.add_thread_row(state, segment, number, thread).unwrap_or(self.other_rows.thread),
        }
    }

    #[cold]
    fn add_thread_row(&self, state: &mut State, segment: &Segment, number: usize, thread: Id) -> Option<Id> {
        while state.thread_rows.len() <= number {
            heap::push(&mut state.thread_rows, Id::NONE)?;
        }
        let row =
            (thread != Id::NONE).then(|| segment.append(ThreadRow { book: self.record, thread, ..Default::default() }));
        let slot = state.thread_rows.get_mut(number)?;
        *slot = row.flatten().unwrap_or(self.other_rows.thread);
        Some(*slot)
    }
}

impl State {
    fn holdings(&self, segment: &Segment) -> impl Iterator<Item = (Site, u64)> {
        let live = |site: Site| (site, segment.get::<SiteCounts>(site.row, field!(SiteRow.counts)).live_bytes);
        self.sites.all().map(live).filter(|&(_, bytes)| bytes != 0)
    }

    pub fn largest_sites<const N: usize>(&self, segment: &Segment) -> [Share; N] {
        let mut largest = [Share::default(); N];
        self.holdings(segment).for_each(|(site, bytes)| add_share(&mut largest, site.row, bytes));
        largest
    }

    /// This book as the memory beneath another.
    pub fn as_backdrop(&self, segment: &Segment) -> Backdrop {
        let total_bytes = self.writer.totals().live_bytes;
        let mut backdrop = Backdrop { pool_bytes: UNKNOWN, total_bytes, ..Default::default() };
        self.holdings(segment).for_each(|(site, bytes)| add_share(&mut backdrop.libraries, site.library, bytes));
        backdrop
    }
}

/// Adds to an owner's share in a list that keeps the largest first. A newcomer to a full list may displace the last.
fn add_share(shares: &mut [Share], owner: Id, bytes: u64) {
    match shares.iter_mut().find(|share| share.owner == owner && share.bytes != 0) {
        Some(share) => share.bytes = share.bytes.saturating_add(bytes),
        None => match shares.last_mut() {
            Some(last) if last.bytes < bytes => *last = Share { owner, bytes },
            _ => return,
        },
    }
    shares.sort_unstable_by_key(|share| core::cmp::Reverse(share.bytes));
}
