//! What is kept about one allocation, in full and packed.

use gpualloc_model::Category;
use gpualloc_stats::layout::{Id, Label};

use crate::rows::RowIndex;
use crate::{Arena, Owner};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Block {
    pub bytes: u64,
    /// The number of the event that made it, in its counter set.
    pub made_by: u64,
    /// The first and the last autograd node that saved it for a backward pass.
    pub savers: [Saver; 2],
    pub(crate) facts: Facts,
    pub(crate) row: RowIndex,
    pub(crate) thread_row: u32,
    pub(crate) counter_set: u16,
    pub(crate) owner: Owner,
    /// Of a segment of a pool.
    pub arena: Arena,
}

impl Block {
    /// A larger block counts as this size, so that sums of sizes cannot overflow.
    pub(crate) const MAX_BYTES: u64 = (1 << 48) - 1;

    pub fn category(self) -> Option<Category> {
        Label { word: self.facts.0.into() }.category()
    }

    /// Whether its category comes from the frames alone, and may yet be corrected.
    pub(crate) fn is_guessed(self) -> bool {
        self.facts.0 & Facts::GUESSED != 0
    }

    /// Whether it was made in a forward pass, a backward pass or an update.
    pub fn in_phase(self) -> bool {
        self.facts.0 & Facts::IN_PHASE != 0
    }

    pub(crate) fn thread_row(self) -> Id {
        Id(self.thread_row.into())
    }
}

/// Names an autograd node, and says whether a model in `eval()` made it. It wraps around in a long run.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Saver(pub u32);

impl Saver {
    pub const NONE: Self = Self(0);

    /// Each thread numbers its own nodes.
    pub fn new(number: u64, thread: u64, in_eval: bool) -> Self {
        Self((number.wrapping_add(thread << 26).wrapping_add(1) as u32) << 1 | u32::from(in_eval))
    }

    pub fn in_eval(self) -> bool {
        self.0 & 1 != 0
    }

    /// Equal for one node, whatever its mode. `later` counts on to the nodes that were made after it.
    pub fn node(self, later: u32) -> u64 {
        (self.0.wrapping_add(2 * later) >> 1).into()
    }

    /// It means something only for two nodes of one thread.
    pub fn is_after(self, other: Self) -> bool {
        (self.0 & !1).wrapping_sub(other.0 & !1) as i32 > 0
    }
}

/// A block's category and flags in one integer. As separate bytes they are written one by one and copied together, and the
/// processor stalls on that at every event.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Facts(u16);

impl Facts {
    /// The bits below these are a label that has a category and no module.
    const IN_PHASE: u16 = 1 << 8;
    const GUESSED: u16 = 1 << 9;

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
    fn from(block: Block) -> Self {
        let rows =
            u64::from(block.thread_row) << 44 | u64::from(block.counter_set) << 32 | u64::from(block.row.0) << 16;
        Self([u64::from(block.owner.0) << 48 | block.bytes, rows | u64::from(block.arena.0)])
    }
}

impl From<Packed> for Block {
    fn from(Packed([size, rows]): Packed) -> Self {
        Self {
            bytes: size & Self::MAX_BYTES,
            made_by: 0,
            savers: [Saver::NONE; 2],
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
    use gpualloc_stats::layout::{LINE_WORDS, MAX_COUNTER_SETS, MAX_FILE_BYTES};

    use super::*;

    #[test]
    fn the_largest_values_survive_packing() {
        let block = Block {
            bytes: Block::MAX_BYTES,
            row: RowIndex(u16::MAX.into()),
            thread_row: (MAX_FILE_BYTES / 8 / LINE_WORDS - 1) as u32,
            counter_set: MAX_COUNTER_SETS as u16,
            owner: Owner(u16::MAX - 1),
            arena: Arena(u16::MAX - 2),
            ..Packed([0; 2]).into()
        };
        assert_eq!(Block::from(Packed::from(block)), block);
    }
}
