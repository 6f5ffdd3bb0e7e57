//! The live blocks, and whom each is charged to.

use alloc::vec::Vec;

use gpualloc_model::{Category, Layer};
use gpualloc_stats::layout::Id;
use gpualloc_stats::write::Lock;

use crate::map::{Map, mix};
use crate::rows::RowIndex;
use crate::{Arena, Owner, heap};

/// With this many, a million blocks grow no single table for long.
const SHARDS: usize = 1024;

/// A block's address or handle, with a tag that keeps apart the kinds that can have the same value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Key(u64);

impl Key {
    const TAG_SHIFT: u32 = 57;
    const ENDED: u64 = 1 << 63;

    #[inline]
    pub fn address(address: u64) -> Self {
        Self(address)
    }

    pub fn registration(address: u64) -> Self {
        Self(address ^ 1 << Self::TAG_SHIFT)
    }

    pub fn array(handle: u64) -> Self {
        Self(handle ^ 2 << Self::TAG_SHIFT)
    }

    /// A piece of a pool, which can start where the pool itself does.
    #[inline]
    pub fn in_pool(pool: Layer, address: u64) -> Self {
        Self(address ^ (3 + pool as u64) << Self::TAG_SHIFT)
    }

    /// The reverse of [`in_pool`](Self::in_pool).
    pub(crate) fn address_in(self, pool: Layer) -> u64 {
        Self::in_pool(pool, self.0).0
    }

    /// Under which a block is remembered once it has ended with its owner.
    pub(crate) fn ended(self) -> Self {
        Self(self.0 ^ Self::ENDED)
    }

    #[inline]
    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    pub fn as_address(self) -> u64 {
        self.0
    }
}

/// A block that is counted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Block {
    pub bytes: u64,
    /// The number of the event that made it, in its counter set.
    pub made_by: u64,
    pub category: Option<Category>,
    /// It was made in a phase of a step.
    pub in_phase: bool,
    pub(crate) guessed: bool,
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
    pub(crate) fn thread_row(self) -> Id {
        Id(self.thread_row.into())
    }
}

#[derive(Default)]
#[repr(align(64))]
struct Shard(Lock<Map<Block>>);

pub struct Ledger(&'static [Shard; SHARDS]);

impl Ledger {
    pub fn new() -> Option<Self> {
        heap::collect((0..SHARDS).map(|_| Shard::default()))?.leak().first_chunk().map(Self)
    }

    /// Neighbours share a shard, so a working set touches few of them and two devices rarely the same.
    #[inline]
    fn shard(&self, key: Key) -> Option<&Lock<Map<Block>>> {
        self.0.get(mix(0, key.0 >> 21) as usize % SHARDS).map(|shard| &shard.0)
    }

    /// Gives the block that was there, or None if there is no memory.
    #[inline]
    pub fn replace(&self, key: Key, block: Block) -> Option<Option<Block>> {
        self.shard(key)?.lock().replace(key.0, block)
    }

    #[inline]
    pub fn take(&self, key: Key) -> Option<Block> {
        self.shard(key)?.lock().remove(key.0)
    }

    /// None if there is no such block.
    #[inline]
    pub fn change<T>(&self, key: Key, change: impl FnOnce(&mut Block) -> T) -> Option<T> {
        self.shard(key)?.lock().get_mut(key.0).map(change)
    }

    /// None if there is no memory.
    pub fn live(&self, chosen: impl Fn(&Block) -> bool) -> Option<Vec<(Key, Block)>> {
        let mut blocks = Vec::new();
        for shard in self.0 {
            for (key, block) in shard.0.lock().entries().filter(|(key, block)| key & Key::ENDED == 0 && chosen(block)) {
                heap::push(&mut blocks, (Key(key), block))?;
            }
        }
        Some(blocks)
    }

    /// Gives each of an owner's blocks to `each`, and keeps it under its [`Key::ended`]. What the owner's last end
    /// left there is dropped, so that a program which resets its device again and again takes no more room.
    pub fn end_all(&self, owner: Owner, mut each: impl FnMut(Block)) {
        let mut ended = Vec::new();
        for shard in self.0 {
            shard.0.lock().retain(|key, block| {
                if block.owner == owner && key & Key::ENDED == 0 {
                    each(block);
                    heap::push(&mut ended, (Key(key).ended(), block));
                }
                block.owner != owner
            });
        }
        for (key, block) in ended {
            self.replace(key, block);
        }
    }
}
