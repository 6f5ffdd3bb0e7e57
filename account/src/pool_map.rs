//! Where a pool's free bytes lie, worked out from the segments that it took from the driver and its live blocks.

use alloc::vec::Vec;

use gpualloc_stats::layout::PoolMap;

use crate::heap;

/// Segments that can serve the same requests. The framework's hooks number them from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Arena(pub u16);

impl Arena {
    pub const NONE: Self = Self(0);
}

/// Why an arena's free bytes could not serve a request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Usability {
    /// The request could have used them, had they been in one piece.
    Usable,
    /// The pool keeps small and large requests in separate segments.
    OtherSize,
    OtherStream,
    Private,
}

/// Addresses that the pool has from the driver. `S` is whatever names a site.
#[derive(Clone, Copy, Debug)]
pub struct Span<S> {
    pub address: u64,
    pub bytes: u64,
    pub site: S,
}

#[derive(Clone, Copy, Debug)]
pub struct PoolSegment<S> {
    pub span: Span<S>,
    pub usability: Usability,
}

pub struct Survey<S> {
    pub map: PoolMap,
    /// For each block in a segment that is mostly free: its site, its part of the segment, and its own bytes.
    pub pins: Vec<(S, u64, u64)>,
    /// For each segment of a private pool: the site that made it, and its free bytes.
    pub private: Vec<(S, u64)>,
}

/// `blocks` is in order of address. `trimmed` says that the pool has just given back every idle segment that it could,
/// so any that is left belongs to a private pool. None if a block lies outside the segments.
pub fn survey<S: Copy>(segments: &[PoolSegment<S>], blocks: &[Span<S>], trimmed: bool) -> Option<Survey<S>> {
    let map = PoolMap { segments: segments.len() as u64, ..PoolMap::default() };
    let (mut survey, mut placed) = (Survey { map, pins: Vec::new(), private: Vec::new() }, 0);
    for &PoolSegment { span, usability } in segments {
        let end = span.address.checked_add(span.bytes)?;
        let before = |address| blocks.partition_point(|block| block.address < address);
        let inside = blocks.get(before(span.address)..before(end))?;
        let live_bytes: u64 = inside.iter().map(|block| block.bytes).sum();
        let free_bytes = span.bytes.checked_sub(live_bytes)?;
        placed += inside.len();

        let map = &mut survey.map;
        match if trimmed && inside.is_empty() { Usability::Private } else { usability } {
            Usability::Usable => {
                map.largest_gap_bytes = largest_gap(span.address, inside, end).max(map.largest_gap_bytes)
            }
            Usability::OtherSize => {}
            Usability::OtherStream => map.other_streams_bytes += free_bytes,
            Usability::Private => {
                map.private_pools_bytes += free_bytes;
                heap::push(&mut survey.private, (span.site, free_bytes))?;
                continue;
            }
        }
        map.joinable_bytes += joinable_bytes(span.address, inside, end);
        for block in inside.iter().filter(|_| free_bytes >= live_bytes) {
            let part = u128::from(span.bytes) * u128::from(block.bytes) / u128::from(live_bytes.max(1));
            heap::push(&mut survey.pins, (block.site, part as u64, block.bytes))?;
        }
    }
    (placed == blocks.len()).then_some(survey)
}

fn largest_gap<S>(start: u64, blocks: &[Span<S>], end: u64) -> u64 {
    gaps(start, blocks, end).max().unwrap_or(0)
}

/// What a pool with expandable segments would have had free: it has no ends of segments, and gives back whole pages.
fn joinable_bytes<S>(start: u64, blocks: &[Span<S>], end: u64) -> u64 {
    const PAGE_BYTES: u64 = 20 << 20;
    let inner = gaps(start, blocks, end).take(blocks.len()).map(|bytes| bytes.saturating_sub(PAGE_BYTES));
    inner.chain(gaps(start, blocks, end).last()).sum()
}

fn gaps<S>(start: u64, blocks: &[Span<S>], end: u64) -> impl Iterator<Item = u64> {
    let starts = [start].into_iter().chain(blocks.iter().map(|block| block.address.saturating_add(block.bytes)));
    let ends = blocks.iter().map(|block| block.address).chain([end]);
    starts.zip(ends).map(|(start, end)| end.saturating_sub(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn segment(address: u64, usability: Usability) -> PoolSegment<char> {
        PoolSegment { span: Span { address, bytes: 100, site: 's' }, usability }
    }

    fn block(address: u64, bytes: u64, site: char) -> Span<char> {
        Span { address, bytes, site }
    }

    #[test]
    fn a_gap_ends_with_its_segment_and_counts_only_where_the_request_could_go() {
        let segments = [
            (0, Usability::Usable),
            (100, Usability::Usable),
            (200, Usability::OtherStream),
            (300, Usability::Private),
        ];
        let blocks = [block(0, 60, 'a'), block(130, 5, 'b'), block(160, 15, 'c'), block(200, 51, 'd')];
        let found = survey(&segments.map(|(address, usability)| segment(address, usability)), &blocks, false).unwrap();
        let expected = PoolMap {
            segments: 4,
            largest_gap_bytes: 40,
            other_streams_bytes: 49,
            private_pools_bytes: 100,
            joinable_bytes: 114,
        };
        assert_eq!(found.map, expected);
        assert_eq!(found.pins, [('b', 25, 5), ('c', 75, 15)]);
        assert_eq!(found.private, [('s', 100)]);
    }

    #[test]
    fn an_idle_segment_that_outlasts_a_trim_is_private() {
        let figures = |trimmed| survey(&[segment(0, Usability::Usable)], &[], trimmed).unwrap().map;
        assert_eq!((figures(false).largest_gap_bytes, figures(true).private_pools_bytes), (100, 100));
    }

    #[test]
    fn a_block_outside_every_segment_gives_no_map() {
        assert!(survey(&[segment(0, Usability::Usable)], &[block(100, 1, 'a')], false).is_none());
    }
}
