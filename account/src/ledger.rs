//! The live blocks, and whom each is charged to.

use alloc::vec::Vec;

use gpualloc_model::Layer;
use gpualloc_stats::write::Lock;

use crate::block::{Block, Packed};
use crate::map::{Map, mix};
use crate::{Owner, heap};

/// A table stalls the program while it grows. With this many, each stays small even at a million blocks.
const SHARDS: usize = 1024;
/// A framework does so much between two events that only a few tables stay in the processor's cache. Its pool has
/// fewer blocks, so a few are enough.
const SHARDS_IN_POOLS: usize = 32;

/// A block's address or handle, with a tag that keeps apart the kinds that can have the same value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Key(u64);

impl Key {
    const TAG_SHIFT: u32 = 57;
    const ENDED: u64 = 1 << 63;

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

    fn has_ended(self) -> bool {
        self.0 & Self::ENDED != 0
    }

    #[inline(always)]
    fn is_in_pool(self) -> bool {
        (self.0 & !Self::ENDED) >> Self::TAG_SHIFT >= 3
    }

    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    pub fn as_address(self) -> u64 {
        self.0
    }
}

pub struct Ledger {
    in_pools: Shards<Block, SHARDS_IN_POOLS>,
    others: Shards<Packed, SHARDS>,
}

/// Does the same with whichever table has the key.
macro_rules! in_table {
    ($ledger:ident, $key:ident, |$table:ident| $work:expr) => {
        if $key.is_in_pool() {
            let mut $table = $ledger.in_pools.shard($key)?.lock();
            $work
        } else {
            let mut $table = $ledger.others.shard($key)?.lock();
            $work
        }
    };
}

#[allow(clippy::useless_conversion, reason = "it is needed for one of the two tables")]
impl Ledger {
    pub fn new() -> Option<Self> {
        Some(Self { in_pools: Shards::new()?, others: Shards::new()? })
    }

    /// False if the key has a block already. None if there is no memory.
    #[inline(always)]
    pub fn add(&self, key: Key, block: Block) -> Option<bool> {
        in_table!(self, key, |table| table.add(key.0, block.into()))
    }

    /// Gives the block that was there, or None if there is no memory.
    pub fn replace(&self, key: Key, block: Block) -> Option<Option<Block>> {
        in_table!(self, key, |table| table.replace(key.0, block.into()).map(|old| old.map(Into::into)))
    }

    #[inline(always)]
    pub fn take(&self, key: Key) -> Option<Block> {
        in_table!(self, key, |table| table.remove(key.0).map(Into::into))
    }

    /// None if there is no such block.
    #[inline(always)]
    pub fn change<T>(&self, key: Key, change: impl FnOnce(&mut Block) -> T) -> Option<T> {
        if key.is_in_pool() {
            return self.in_pools.shard(key)?.lock().get_mut(key.0).map(change);
        }
        self.others.shard(key)?.lock().get_mut(key.0).map(|packed| {
            let mut block = Block::from(*packed);
            let result = change(&mut block);
            *packed = block.into();
            result
        })
    }

    /// None if there is no memory.
    pub fn live(&self, chosen: impl Fn(&Block) -> bool) -> Option<Vec<(Key, Block)>> {
        let (mut blocks, mut is_whole) = (Vec::new(), true);
        self.retain(|key, block| {
            is_whole &= key.has_ended() || !chosen(&block) || heap::push(&mut blocks, (key, block)).is_some();
            true
        });
        is_whole.then_some(blocks)
    }

    /// Of the pieces of pools alone, which spares a visit to each of the other tables. None if there is no memory.
    pub fn live_in_pools(&self, chosen: impl Fn(&Block) -> bool) -> Option<Vec<(Key, Block)>> {
        let mut blocks = Vec::new();
        for shard in self.in_pools.0 {
            let table = shard.0.lock();
            blocks.try_reserve(table.len()).ok()?;
            let all = table.entries().map(|(key, block)| (Key(key), block));
            blocks.extend(all.filter(|(key, block)| !key.has_ended() && chosen(block)));
        }
        Some(blocks)
    }

    /// Gives each of an owner's blocks to `each`, and keeps it under its [`Key::ended`]. What the owner's last end
    /// left there is dropped, so that a program which resets its device again and again takes no more room.
    pub fn end_all(&self, owner: Owner, mut each: impl FnMut(Block)) {
        let mut ended = Vec::new();
        self.retain(|key, block| {
            if block.owner == owner && !key.has_ended() {
                each(block);
                heap::push(&mut ended, (key.ended(), block));
            }
            block.owner != owner
        });
        for (key, block) in ended {
            self.replace(key, block);
        }
    }

    fn retain(&self, mut keep: impl FnMut(Key, Block) -> bool) {
        self.in_pools.0.iter().for_each(|shard| shard.0.lock().retain(|key, block| keep(Key(key), block)));
        self.others.0.iter().for_each(|shard| shard.0.lock().retain(|key, block| keep(Key(key), block.into())));
    }
}

#[repr(align(64))]
struct Shard<T>(Lock<Map<T>>);

struct Shards<T: 'static, const N: usize>(&'static [Shard<T>; N]);

impl<T, const N: usize> Shards<T, N> {
    fn new() -> Option<Self> {
        heap::collect((0..N).map(|_| Shard(Lock::default())))?.leak().first_chunk().map(Self)
    }

    /// Neighbours share a shard, so a working set touches few of them and two devices rarely the same.
    #[inline(always)]
    fn shard(&self, key: Key) -> Option<&Lock<Map<T>>> {
        self.0.get(mix(0, key.0 >> 21) as usize % N).map(|shard| &shard.0)
    }
}
