//! What is kept about one allocation, in full and packed.

use gpualloc_model::Category;
use gpualloc_stats::layout::{Id, Label};

use crate::rows::RowIndex;
use crate::{Arena, Owner};

/// A block that is counted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Block {
    pub bytes: u64,
    /// The number of the event that made it, in its counter set.
    pub made_by: u64,
    pub(crate) facts: Facts,
    pub(crate) row: RowIndex,
    pub(crate) thread_row: u32,
    pub(crate) counter_set: u16,
    pub(crate) owner: Owner,
    /// Of a segment of a pool.
    pub(crate) arena: Arena,
}

impl Block {
    /// So that sums of them cannot overflow.
    pub(crate) const MAX_BYTES: u64 = (1 << 48) - 1;

    #[inline]
    pub fn category(self) -> Option<Category> {
        Label { word: self.facts.0.into() }.category()
    }

    /// Its category is a guess.
    #[inline]
    pub(crate) fn is_guessed(self) -> bool {
        self.facts.0 & Facts::GUESSED != 0
    }

    /// It was made in a phase of a step.
    #[inline]
    pub fn in_phase(self) -> bool {
        self.facts.0 & Facts::IN_PHASE != 0
    }

    #[inline]
    pub(crate) fn thread_row(self) -> Id {
        Id(self.thread_row.into())
    }
}

/// A block's small facts in one integer. As separate bytes they are written one by one and copied together, and the
/// processor stalls on that at every event.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Facts(u16);

impl Facts {
    /// The bits below these are a label that has a category and no part.
    const IN_PHASE: u16 = 1 << 8;
    const GUESSED: u16 = 1 << 9;

    #[inline]
    pub fn new(category: Option<Category>, guessed: bool, in_phase: bool) -> Self {
        let flags = u16::from(guessed) * Self::GUESSED + u16::from(in_phase) * Self::IN_PHASE;
        Self(Label::new(Id::NONE, category).word as u16 | flags)
    }
}

/// A block that is no piece of a pool has no label and needs no age. A program can have millions of those, so they are
/// kept in two words.
#[derive(Clone, Copy)]
pub(crate) struct Packed([u64; 2]);

impl From<Block> for Packed {
    #[inline]
    fn from(block: Block) -> Self {
        let rows =
            u64::from(block.thread_row) << 44 | u64::from(block.counter_set) << 32 | u64::from(block.row.0) << 16;
        Self([u64::from(block.owner.0) << 48 | block.bytes, rows | u64::from(block.arena.0)])
    }
}

impl From<Packed> for Block {
    #[inline]
    fn from(Packed([size, rows]): Packed) -> Self {
        Self {
            bytes: size & Self::MAX_BYTES,
            made_by: 0,
            facts: Facts::default(),
            row: RowIndex(u32::from((rows >> 16) as u16)),
            thread_row: (rows >> 44) as u32,
            counter_set: (rows >> 32) as u16 & 0xfff,
            owner: Owner((size >> 48) as u16),
            arena: Arena(rows as u16),
        }
    }
}

#[cfg(test)]
mod tests {
    use gpualloc_stats::layout::{LINE_WORDS, MAX_COUNTER_SETS, MAX_SEGMENT_BYTES};

    use super::*;

    #[test]
    fn the_largest_values_survive_packing() {
        let block = Block {
            bytes: Block::MAX_BYTES,
            row: RowIndex(u16::MAX.into()),
            thread_row: (MAX_SEGMENT_BYTES / 8 / LINE_WORDS - 1) as u32,
            counter_set: MAX_COUNTER_SETS as u16,
            owner: Owner(u16::MAX - 1),
            arena: Arena(u16::MAX - 2),
            ..Packed([0; 2]).into()
        };
        assert_eq!(Block::from(Packed::from(block)), block);
    }
}
