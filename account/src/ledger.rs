//! The live blocks, and whom each is charged to.

use gpualloc_stats::layout::Id;
use gpualloc_stats::write::{Lock, Rows};

use super::contexts::Owner;
use crate::heap;
use crate::map::{Map, mix};

/// With this many, a million blocks grow no single table for long.
const SHARDS: usize = 1024;

/// A block's address or handle, with a tag that keeps apart the kinds that can have the same value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Key(u64);

impl Key {
    const TAG_SHIFT: u32 = 60;

    pub fn address(address: u64) -> Self {
        Self(address)
    }

    pub fn registration(address: u64) -> Self {
        Self(address ^ 1 << Self::TAG_SHIFT)
    }

    pub fn array(handle: u64) -> Self {
        Self(handle ^ 2 << Self::TAG_SHIFT)
    }

    /// A piece of a framework's pool.
    pub fn tensor(address: u64) -> Self {
        Self(address ^ 3 << Self::TAG_SHIFT)
    }

    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    pub fn as_address(self) -> u64 {
        self.0
    }
}

/// Packed into two words, so that a block costs at most 57 bytes in a table that has just doubled.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Block {
    bytes_and_owner: u64,
    book_and_rows: u64,
}

impl Block {
    pub const MAX_BYTES: u64 = (1 << 48) - 1;
    const ROW: u64 = (1 << 24) - 1;

    #[inline]
    pub(super) fn new(bytes: u64, owner: Owner, book: usize, rows: Rows) -> Self {
        let book_and_rows = (book as u64) << 48 | rows.thread.0 << 24 | rows.site.0;
        Self { bytes_and_owner: bytes | u64::from(owner.0) << 48, book_and_rows }
    }

    pub(super) fn bytes(self) -> u64 {
        self.bytes_and_owner & Self::MAX_BYTES
    }

    pub(super) fn owner(self) -> Owner {
        Owner((self.bytes_and_owner >> 48) as u16)
    }

    pub(super) fn book(self) -> usize {
        (self.book_and_rows >> 48) as usize
    }

    pub(super) fn rows(self) -> Rows {
        Rows { thread: Id(self.book_and_rows >> 24 & Self::ROW), site: Id(self.book_and_rows & Self::ROW) }
    }
}

#[derive(Default)]
#[repr(align(64))]
struct Shard(Lock<Map<Block>>);

pub struct Ledger(&'static [Shard; SHARDS]);

impl Ledger {
    pub(super) fn new() -> Option<Self> {
        heap::collect((0..SHARDS).map(|_| Shard::default()))?.leak().first_chunk().map(Self)
    }

    /// Neighbours share a shard, so a working set touches few of them and two devices rarely the same.
    #[inline]
    fn shard(&self, key: Key) -> Option<&Lock<Map<Block>>> {
        self.0.get(mix(0, key.0 >> 21) as usize % SHARDS).map(|shard| &shard.0)
    }

    /// Gives the block that was there, or None if there is no memory.
    #[inline]
    pub(super) fn replace(&self, key: Key, block: Block) -> Option<Option<Block>> {
        self.shard(key)?.lock().replace(key.0, block)
    }

    #[inline]
    pub fn take(&self, key: Key) -> Option<Block> {
        self.shard(key)?.lock().remove(key.0)
    }

    pub(super) fn take_all(&self, owner: Owner, mut each: impl FnMut(Block)) {
        for shard in self.0 {
            shard.0.lock().retain(|block| {
                (block.owner() == owner).then(|| each(block));
                block.owner() != owner
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use gpualloc_stats::layout::{LINE_WORDS, MAX_SEGMENT_BYTES};

    use super::*;

    #[test]
    fn the_largest_values_survive_packing() {
        let last_row = (MAX_SEGMENT_BYTES / 8 / LINE_WORDS) as u64;
        let rows = Rows { thread: Id(last_row), site: Id(last_row - 1) };
        let block = Block::new(Block::MAX_BYTES, Owner(u16::MAX), 999, rows);
        assert_eq!((block.bytes(), block.owner(), block.book()), (Block::MAX_BYTES, Owner(u16::MAX), 999));
        assert_eq!(block.rows(), rows);
    }

    #[test]
    fn a_tensor_at_the_start_of_its_pool_is_another_block() {
        let ledger = Ledger::new().unwrap();
        let block = |bytes| Block::new(bytes, Owner::NONE, 0, Rows { thread: Id(1), site: Id(2) });
        assert_eq!(ledger.replace(Key::address(4096), block(1)), Some(None));
        assert_eq!(ledger.replace(Key::tensor(4096), block(2)), Some(None));
        assert_eq!(ledger.take(Key::address(4096)), Some(block(1)));
    }
}
