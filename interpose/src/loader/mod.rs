//! What is loaded, learnt with no call to the loader.
//!
//! Hooks run under a framework's allocator lock or under the GIL, where any of the loader's locks can deadlock.

mod dynamic;
mod image;
mod library;
pub mod slots;

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU64, AtomicUsize};

pub use image::{Image, containing, is_in_executable};
pub use library::{Library, all, find_in_scope, find_map, startup, unchecked};

use crate::foreign::Reader;
use gpualloc_account::map::mix;

/// How many `dlclose` calls have unloaded something, above the number that are in progress.
static UNLOADS: AtomicU64 = AtomicU64::new(0);
const IN_PROGRESS: u64 = 0xffff;

/// What was learnt about an address holds while this stays the same. There is none during an unload.
pub fn epoch() -> Option<u64> {
    Some(UNLOADS.load(Acquire)).filter(|unloads| unloads & IN_PROGRESS == 0)
}

/// Lasts for one call of `dlclose`.
pub struct Unloading {
    /// None in a program that has not come near CUDA, which then pays nothing for the list.
    before: Option<u64>,
}

impl Unloading {
    pub fn begin() -> Self {
        UNLOADS.fetch_add(1, SeqCst);
        Self { before: library::ADDRESSES_LEARNT.load(SeqCst).then(list_identity) }
    }

    /// Calls `forget` if a library may have gone.
    pub fn end(self, forget: impl FnOnce()) {
        if self.before.is_none_or(|before| before != list_identity()) {
            forget();
            UNLOADS.fetch_add(IN_PROGRESS + 1, SeqCst);
        }
        // In the child of a destructor that forked, none is in progress.
        let finish = |old: u64| (old & IN_PROGRESS != 0).then(|| old - 1);
        let _ = UNLOADS.fetch_update(SeqCst, SeqCst, finish);
    }
}

fn list_identity() -> u64 {
    library::walk().skip(startup().count()).fold(0, |hash, library| mix(hash, library.identity()))
}

pub fn forget_unloads_in_progress() {
    UNLOADS.fetch_and(!IN_PROGRESS, SeqCst);
}

/// Tells cheaply whether a search that found nothing is worth repeating.
pub struct Watch {
    last_record: AtomicUsize,
    last_identity: AtomicU64,
}

impl Watch {
    pub const fn new() -> Self {
        Self { last_record: AtomicUsize::new(0), last_identity: AtomicU64::new(0) }
    }

    /// Gives all libraries to `search`, unless none has been loaded since it last gave None.
    pub fn search<T>(&self, search: impl FnOnce(&[Library]) -> Option<T>) -> Option<T> {
        let last = Library::at(self.last_record.load(Relaxed), Reader::CHECKED);
        if last.is_some_and(|last| last.is_last() && last.identity() == self.last_identity.load(Relaxed)) {
            return None;
        }
        let libraries = all();
        let found = search(&libraries);
        if let Some(last) = libraries.last().filter(|_| found.is_none()) {
            self.last_record.store(last.record, Relaxed);
            self.last_identity.store(last.identity(), Relaxed);
        }
        found
    }
}

/// A name, and the address that was found for it.
pub struct Symbol {
    pub name: &'static str,
    address: AtomicUsize,
    epoch: AtomicU64,
}

impl Symbol {
    pub const fn new(name: &'static str) -> Self {
        Self { name, address: AtomicUsize::new(0), epoch: AtomicU64::new(u64::MAX) }
    }

    /// What `search` gives for the name, which is kept until a library is unloaded.
    pub fn resolve(&self, search: impl FnOnce(&str) -> Option<usize>) -> Option<usize> {
        if epoch() == Some(self.epoch.load(Acquire)) { Some(self.address.load(Relaxed)) } else { self.search(search) }
    }

    #[cold]
    fn search(&self, search: impl FnOnce(&str) -> Option<usize>) -> Option<usize> {
        let before = epoch();
        let address = crate::errno::keeping(|| search(self.name))?;
        if let Some(epoch) = before {
            self.address.store(address, Relaxed);
            self.epoch.store(epoch, Release);
        }
        Some(address)
    }
}
