//! What is loaded, learnt with no loader call but `dl_iterate_phdr`.
//!
//! Hooks run under a framework's allocator lock, where `dlsym` or `dladdr` can deadlock against a library constructor.

mod dynamic;
pub mod gate;
mod module;

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU64, AtomicUsize};

pub use module::{Module, containing, find};

use crate::call::{Call, Returned};
use crate::{stack, thread};

/// How many unloads there have been, above the number of `dlclose` calls in progress.
static UNLOADS: AtomicU64 = AtomicU64::new(0);
const IN_PROGRESS: u64 = 0xffff;
static STARTUP_MODULES: AtomicUsize = AtomicUsize::new(usize::MAX);

/// What was learnt about an address holds while this stays the same. There is none during an unload.
#[inline]
pub fn epoch() -> Option<u64> {
    Some(UNLOADS.load(Acquire)).filter(|unloads| unloads & IN_PROGRESS == 0)
}

/// `dlclose`.
pub fn close(call: &Call) -> Returned {
    UNLOADS.fetch_add(1, SeqCst);
    let returned = call.forward();
    let unloads = thread::keeping_errno(|| find(|module| Some(module.unloads))).unwrap_or(0) << 16;
    if unloads > UNLOADS.load(Acquire) {
        stack::forget_addresses();
    }
    let finish = |old: u64| Some((old & !IN_PROGRESS).max(unloads) | (old & IN_PROGRESS).saturating_sub(1));
    let _ = UNLOADS.fetch_update(SeqCst, SeqCst, finish);
    returned
}

pub fn forget_unloads_in_progress() {
    UNLOADS.fetch_and(!IN_PROGRESS, SeqCst);
}

pub fn note_startup_modules() {
    let mut count = 0;
    find(|_| {
        count += 1;
        None::<()>
    });
    STARTUP_MODULES.store(count, Relaxed);
}

impl Module {
    /// It was there before the program began, so every lookup reaches it.
    pub fn is_global(&self) -> bool {
        self.position < STARTUP_MODULES.load(Relaxed)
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
