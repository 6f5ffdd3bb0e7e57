//! The counting. Hooks come in through [`count`] and [`update`].
//!
//! Locks are taken in this order: regions, making a book, failures or a ledger shard, a framework's book, the driver's
//! book, names, the segment's end. None is held across a call to the driver or the loader.

mod book;
mod contexts;
mod failures;
mod identity;
mod ledger;
mod names;
mod process;
mod regions;
mod root;
mod sites;
mod tracker;
mod virtual_memory;

pub use contexts::Context;
pub use failures::PendingFailure;
use gpualloc_stats::layout::Note;
pub use ledger::Key;
pub use names::Names;
pub use process::Process;
pub use root::{forget_parent, say_farewell};
pub use tracker::{Layer, Place, Tracker};

use crate::thread;

/// Counts an event, which may be the process's first. If `work` gives None, the figures are marked incomplete.
#[inline(always)]
pub fn count<T>(work: impl FnOnce(&Tracker) -> Option<T>) -> Option<T> {
    within(|| root::current().or_else(root::start), work)
}

/// The same for an event that matters only after an earlier one.
#[inline(always)]
pub fn update<T>(work: impl FnOnce(&Tracker) -> Option<T>) -> Option<T> {
    within(root::current, work)
}

#[inline(always)]
fn within<T>(
    process: impl FnOnce() -> Option<&'static Process>,
    work: impl FnOnce(&Tracker) -> Option<T>,
) -> Option<T> {
    thread::with(|thread| {
        // A signal handler, or a replaced malloc, has called CUDA while this thread may hold a lock.
        if thread.busy.replace(true) {
            root::current()?.segment.note(Note::Missed, None);
            return None;
        }
        let result = thread::keeping_errno(|| {
            let process = process()?;
            let result = work(&Tracker { process, thread });
            if result.is_none() {
                process.segment.note(Note::Missed, None);
            }
            result
        });
        thread.busy.set(false);
        result
    })
}

/// The coarse clock costs a few nanoseconds and ticks every few milliseconds.
#[inline]
fn now_ns() -> u64 {
    clock_ns(libc::CLOCK_MONOTONIC_COARSE)
}

#[inline]
fn clock_ns(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes to the variable above.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
