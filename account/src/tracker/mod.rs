//! The events, one file for each kind.

mod blocks;
mod evidence;
mod failures;
mod figures;
mod labels;
mod polled;
mod pools;
mod regions;
mod searches;
mod sites;
mod threads;

use core::ops::Deref;
use core::sync::atomic::{AtomicU32, AtomicUsize};

pub use evidence::PoolLayout;
pub use failures::{Inputs, Unsearched};
pub use figures::Figure;
use gpualloc_stats::write::{Lock, StatsFile};
pub use labels::ModuleUpdate;
pub use polled::Chargeable;
pub use searches::PathNames;
pub use threads::Thread;

use crate::{Host, Process, heap};

/// A process's counts, with what its events remember between them.
pub struct Account {
    process: Process,
    threads: AtomicUsize,
    sites: AtomicUsize,
    /// How many owners are ending just now.
    ending: AtomicU32,
    failures: Lock<failures::Failures>,
    regions: Lock<regions::Regions>,
    searches: Lock<searches::Searches>,
}

impl Account {
    /// `stacks` says whether sites are told apart by their call stacks.
    pub fn new(stats: StatsFile, host: &'static dyn Host, stacks: bool) -> Option<&'static Self> {
        heap::leak(Self {
            process: Process::new(stats, host, stacks)?,
            threads: AtomicUsize::new(0),
            sites: AtomicUsize::new(0),
            ending: AtomicU32::new(0),
            failures: Lock::default(),
            regions: Lock::default(),
            searches: Lock::default(),
        })
    }
}

impl Deref for Account {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

/// One thread's way to the counts. An event that gives None could not be counted.
#[derive(Clone, Copy)]
pub struct Tracker<'a> {
    pub process: &'static Account,
    pub thread: &'a Thread,
}

impl Tracker<'_> {
    pub fn end_step(&self) {
        self.process.end_step();
    }
}
