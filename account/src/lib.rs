//! The counting. Plain events go in through a [`Tracker`], and come out as figures in the process's stats file.
//!
//! It knows nothing of CUDA, the loader or Python. What it needs from them it asks of a [`Host`] and a [`Caller`].
//!
//! Locks are taken in this order: regions, making a counter set, failures, searches or a ledger shard, a pool's counter set, its
//! parent's counter set, names, the stats file's end. None is held while the host or the caller is asked.

#![no_std]
#![forbid(unsafe_code)]
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing))]

extern crate alloc;

mod block;
mod claims;
mod counter_set;
mod event;
pub mod heap;
mod history;
mod ledger;
pub mod map;
mod names;
mod pool_map;
mod process;
mod references;
mod rows;
mod stream_pools;
mod stretches;
mod tracker;

pub use block::{Block, Saver};
pub use claims::{Claim, Claims, Keeper, Path, Strength};
pub use event::{Booking, Caller, Description, DeviceProperties, Host, Ordinal, Owner, Shape, Wanted};
pub use ledger::Key;
pub use names::Names;
pub use pool_map::{Arena, Usability};
use process::Process;
pub use references::References;
pub use stream_pools::PoolSizes;
pub use tracker::{
    Account, Chargeable, Figure, Inputs, ModuleUpdate, PathNames, PoolLayout, Thread, Tracker, Unsearched,
};
