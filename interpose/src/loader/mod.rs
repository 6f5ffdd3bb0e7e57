//! What is loaded, learnt with no loader call but `dl_iterate_phdr`.
//!
//! Hooks run under a framework's allocator lock, where `dlsym` or `dladdr` can deadlock against a library constructor.

mod dynamic;
pub mod gate;
mod module;

use core::num::NonZeroUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU64, AtomicUsize};

pub use module::{Module, at, containing, find, position_of};
use once_cell::race::OnceNonZeroUsize;

use crate::call::{Call, Returned};
use crate::{stack, thread};

/// How many `dlclose` calls have unloaded something, above the number that are in progress.
static UNLOADS: AtomicU64 = AtomicU64::new(0);
const IN_PROGRESS: u64 = 0xffff;
/// The loader's own count, which can only be told to have changed: `dlmopen` makes it fall.
static LOADERS_UNLOADS: AtomicU64 = AtomicU64::new(0);

/// What was learnt about an address holds while this stays the same. There is none during an unload.
#[inline]
pub fn epoch() -> Option<u64> {
    Some(UNLOADS.load(Acquire)).filter(|unloads| unloads & IN_PROGRESS == 0)
}

/// `dlclose`.
pub fn close(call: &Call) -> Returned {
    UNLOADS.fetch_add(1, SeqCst);
    let returned = call.forward();
    let changed = |module: &Module| Some(LOADERS_UNLOADS.swap(module.unloads, SeqCst) != module.unloads);
    if thread::keeping_errno(|| find(changed)) == Some(true) {
        stack::forget_addresses();
        UNLOADS.fetch_add(IN_PROGRESS + 1, SeqCst);
    }
    // In the child of a destructor that forked, none is in progress.
    let finish = |old: u64| (old & IN_PROGRESS != 0).then(|| old - 1);
    let _ = UNLOADS.fetch_update(SeqCst, SeqCst, finish);
    returned
}

pub fn forget_unloads_in_progress() {
    UNLOADS.fetch_and(!IN_PROGRESS, SeqCst);
}

/// The loader lists the executable and the preloaded libraries, then all that they need. What a constructor has opened
/// comes after those, even if it ran before ours.
fn count_startup_modules() -> Option<NonZeroUsize> {
    let (mut last, mut position) = (find(|module| module.is_ours().then_some(module.position))?, 0);
    while position <= last {
        last = at(position)?.needed().filter_map(position_of).fold(last, usize::max);
        position += 1;
    }
    NonZeroUsize::new(position)
}

impl Module {
    /// It was there before the program began, so every lookup reaches it.
    pub fn is_global(&self) -> bool {
        static COUNT: OnceNonZeroUsize = OnceNonZeroUsize::new();
        COUNT.get_or_try_init(|| count_startup_modules().ok_or(())).is_ok_and(|count| self.position < count.get())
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

    /// The definition in the first module that `chosen` accepts.
    #[inline]
    pub fn resolve(&self, chosen: fn(&Module) -> bool) -> Option<usize> {
        if epoch() == Some(self.epoch.load(Acquire)) { Some(self.address.load(Relaxed)) } else { self.search(chosen) }
    }

    #[cold]
    pub fn search(&self, chosen: fn(&Module) -> bool) -> Option<usize> {
        let before = epoch();
        let address = find(|module| chosen(module).then(|| module.address_of(self.name))?)?;
        if let Some(epoch) = before {
            self.address.store(address, Relaxed);
            self.epoch.store(epoch, Release);
        }
        Some(address)
    }
}
