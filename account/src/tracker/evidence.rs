//! The lists that go with a failure: who held what, what an earlier failure left, and what kept the pool's room.

use alloc::vec::Vec;
use core::cmp::Reverse;

use gpualloc_stats::field;
use gpualloc_stats::layout::{Id, PoolMap, SITE_LISTS, SiteBytes};

use super::Tracker;
use crate::counter_set::CounterSet;
use crate::map::Map;
use crate::pool_map::{self, Arena, PoolSegment, Span, Usability};
use crate::{Block, Key, heap};

/// In each list but that of the holders, which has every site.
const MOST_LISTED: usize = 1024;

/// What a framework's hooks know of its pool when a request fails.
pub struct PoolLayout<'a> {
    /// Its virtual memory, in order of address: each mapping's address and size, and the block behind it.
    pub mappings: &'a [(u64, u64, Block)],
    pub usability: &'a dyn Fn(Arena) -> Usability,
    /// It has just given back every idle segment that it could.
    pub trimmed: bool,
}

#[derive(Default)]
pub(super) struct Evidence {
    pub holders: Vec<SiteBytes>,
    pub map: PoolMap,
    from_earlier: Vec<SiteBytes>,
    pinned: Vec<SiteBytes>,
    pinning: Vec<SiteBytes>,
    private: Vec<SiteBytes>,
}

impl Evidence {
    /// In the order of `SiteList`.
    pub fn lists(&self) -> [&[SiteBytes]; SITE_LISTS] {
        [&self.holders, &self.from_earlier, &self.pinned, &self.pinning, &self.private]
    }
}

impl Tracker<'_> {
    /// Says that the driver's block at this address is a segment of that arena, unless it has one. False if there is
    /// none.
    pub fn set_arena(&self, address: u64, arena: impl FnOnce(u64) -> Arena) -> bool {
        let Some(block) = self.find(Key::address(address)) else { return false };
        if block.arena == Arena::NONE {
            let arena = arena(block.bytes);
            self.process.ledger.change(Key::address(address), |block| block.arena = arena);
        }
        true
    }

    /// The segments that are no mappings. None if there is no memory.
    pub fn plain_segments(&self) -> Option<impl Iterator<Item = Block>> {
        Some(self.process.ledger.live(|block| block.arena != Arena::NONE)?.into_iter().map(|(_, block)| block))
    }

    /// The block at this address has been shared with another process. That is noted only of a pool's segment.
    pub fn exported(&self, address: u64) -> Option<()> {
        let Some(block) = self.find(Key::address(address)).filter(|block| block.arena != Arena::NONE) else {
            return Some(());
        };
        let (stats, field) = (self.process.stats, field!(Site.exported_bytes));
        let state = self.process.counter_set_numbered(block.counter_set.into())?.state.lock();
        let site = state.rows.site_of(block.row)?;
        stats.set(site, field, stats.get::<u64>(site, field).saturating_add(block.bytes));
        Some(())
    }

    /// Adds the blocks that were already live at the event with this number.
    pub(super) fn add_earlier(&self, evidence: &mut Evidence, counter_set: &CounterSet, event: u64) -> Option<()> {
        let blocks = self.spans(counter_set, |block| block.made_by <= event, |_| 0)?;
        evidence.from_earlier = by_site(blocks.iter().map(|(span, _)| (span.site, span.bytes)))?;
        Some(())
    }

    /// Adds nothing unless the segments come to the pool's own figure for its size, and hold all of its blocks.
    pub(super) fn add_map(
        &self,
        evidence: &mut Evidence,
        pool: &CounterSet,
        pool_bytes: u64,
        layout: &PoolLayout,
    ) -> Option<()> {
        let parent = self.process.existing_counter_set(pool.device, pool.layer.parent()?)?;
        let segments = self.segments(parent, layout)?;
        if segments.iter().map(|segment| segment.span.bytes).sum::<u64>() != pool_bytes {
            return None;
        }
        let blocks = self.spans(pool, |_| true, |key| key.address_in(pool.layer))?;
        let mut blocks = heap::collect(blocks.into_iter().map(|(span, _)| span))?;
        blocks.sort_unstable_by_key(|block| block.address);
        let survey = pool_map::survey(&segments, &blocks, layout.trimmed)?;

        evidence.pinned = by_site(survey.pins.iter().map(|&(site, pinned_bytes, _)| (site, pinned_bytes)))?;
        evidence.pinning = by_site(survey.pins.iter().map(|&(site, _, live_bytes)| (site, live_bytes)))?;
        evidence.private = by_site(survey.private.into_iter())?;
        evidence.map = survey.map;
        Some(())
    }

    /// Adjacent mappings of one arena are one stats file, since a block can lie across them.
    fn segments(&self, parent: &CounterSet, layout: &PoolLayout) -> Option<Vec<PoolSegment<Id>>> {
        let mut spans = self.spans(parent, |block| block.arena != Arena::NONE, Key::as_address)?;
        let is_pools = |block: &Block| usize::from(block.counter_set) == parent.number && block.arena != Arena::NONE;
        let (state, plain) = (parent.state.lock(), spans.len());
        for &(address, bytes, block) in layout.mappings.iter().filter(|(.., block)| is_pools(block)) {
            match spans.get_mut(plain..)?.last_mut() {
                Some((last, arena)) if *arena == block.arena && last.address + last.bytes == address => {
                    last.bytes += bytes;
                }
                _ => heap::push(
                    &mut spans,
                    (Span { address, bytes, site: state.rows.site_of(block.row)? }, block.arena),
                )?,
            }
        }
        drop(state);
        heap::collect(spans.into_iter().map(|(span, arena)| PoolSegment { span, usability: (layout.usability)(arena) }))
    }

    fn spans(
        &self,
        counter_set: &CounterSet,
        chosen: impl Fn(&Block) -> bool,
        address: impl Fn(Key) -> u64,
    ) -> Option<Vec<(Span<Id>, Arena)>> {
        let is_here = |block: &Block| usize::from(block.counter_set) == counter_set.number;
        let blocks = self.process.ledger.live(|block| is_here(block) && chosen(block))?;
        let state = counter_set.state.lock();
        heap::collect(blocks.into_iter().filter_map(|(key, block)| {
            let span = Span { address: address(key), bytes: block.bytes, site: state.rows.site_of(block.row)? };
            Some((span, block.arena))
        }))
    }
}

/// Adds up each site's amounts, and keeps the largest sums.
fn by_site(amounts: impl Iterator<Item = (Id, u64)>) -> Option<Vec<SiteBytes>> {
    let mut sums = Map::default();
    for (site, bytes) in amounts.filter(|&(_, bytes)| bytes != 0) {
        let sum = sums.get(site.0).map_or(0, SiteBytes::bytes);
        sums.replace(site.0, SiteBytes::new(site, sum + bytes))?;
    }
    let mut list = heap::collect(sums.values())?;
    list.sort_unstable_by_key(|entry| Reverse(entry.bytes()));
    list.truncate(MOST_LISTED);
    Some(list)
}
