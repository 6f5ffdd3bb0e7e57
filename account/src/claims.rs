//! A copy of a layer's live blocks, in which a search notes what keeps each one.

use alloc::vec::Vec;

use gpualloc_model::{Category, KeeperKind};
use gpualloc_stats::layout::Id;

use crate::map::Map;
use crate::{Block, Key, Saver};

/// A pool can hand out a block that is this much larger than its tensor.
const ROUNDING_BYTES: u64 = 2 << 20;
/// A tensor that is less than this part of its block is a small view of it.
const VIEW_PART: u64 = 4;
/// For [`Claims::nearly_all`].
const NEWEST_EVENTS: u64 = 16;
const REMAINDER_PART: u64 = 32;

/// A way from a variable to an object, by the searcher's own number for it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Path(pub u32);

/// Of several that keep a block, the first of the strongest is named, since deleting a weaker one would free nothing.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Strength {
    SmallView,
    Holds,
    /// A model holds its own weights, or an optimizer its own state.
    Owns,
}

#[derive(Clone, Copy)]
pub struct Keeper {
    pub kind: KeeperKind,
    pub path: Path,
    pub strength: Strength,
}

pub struct Claim {
    pub key: Key,
    pub block: Block,
    pub keeper: Option<Keeper>,
    /// The sum of the tensors that were found in it.
    pub viewed_bytes: u64,
    /// A backward pass has gone through what its site makes.
    pub run_backward: bool,
    /// It was saved for a backward pass before the last step ended.
    pub from_earlier_step: bool,
    /// The model for whose gradients it is held, if no optimizer uses those.
    pub unused_gradient_of: Option<Path>,
    /// The model that has a weight of the same shape and type, and the steps that had ended when that was first seen.
    pub copy_of: Option<(Path, u64)>,
    pub(crate) site: Id,
    /// How many allocations and frees its counter set has had since.
    pub(crate) age: u64,
}

impl Claim {
    pub fn is_small_view(&self, viewed_bytes: u64) -> bool {
        viewed_bytes < self.block.bytes / VIEW_PART && self.block.bytes - viewed_bytes > ROUNDING_BYTES
    }

    /// Searching on would not change what is said of it. No Python object keeps a workspace or a bucket of DDP's.
    pub fn is_settled(&self) -> bool {
        match self.keeper {
            Some(keeper) => keeper.strength > Strength::SmallView || !self.is_small_view(self.viewed_bytes),
            None => matches!(self.block.category(), Some(Category::Workspace | Category::Communication)),
        }
    }

    pub fn is_saved(&self) -> bool {
        self.block.savers != [Saver::NONE; 2]
    }

    pub fn offer(&mut self, keeper: Keeper) {
        if self.keeper.is_none_or(|earlier| keeper.strength > earlier.strength) {
            self.keeper = Some(keeper);
        }
    }
}

#[derive(Default)]
pub struct Claims {
    pub all: Vec<Claim>,
    pub(crate) positions: Map<u32>,
}

impl Claims {
    /// Whether nearly all pass the test. The newest blocks need not: those are mostly the temporaries of the line that is
    /// running, and only a search of the whole heap would show that they have no variable.
    pub fn nearly_all(&self, passes: impl Fn(&Claim) -> bool) -> bool {
        let open = self.all.iter().filter(|claim| !passes(claim) && claim.age >= NEWEST_EVENTS);
        let all_bytes = self.all.iter().map(|claim| claim.block.bytes).sum::<u64>();
        open.map(|claim| claim.block.bytes).sum::<u64>() <= all_bytes / REMAINDER_PART
    }

    pub fn of(&mut self, key: Key) -> Option<&mut Claim> {
        self.all.get_mut(self.positions.get(key.as_address())? as usize)
    }
}
