//! The way from a hook to this process's counts. Hooks come in through [`count`] and [`update`].

pub mod fork_gate;
mod host;
mod identity;
mod per_process;
mod root;
pub mod settings;

use core::cell::Cell;

use gpualloc_account::{Account, Thread, Tracker};
use gpualloc_stats::field;
use gpualloc_stats::layout::{Id, Note};
pub use per_process::PerProcess;
pub use root::current;

use crate::arch::per_thread;
use crate::errno;

per_thread! {
    /// The thread's state, and whether it is counting just now and so may hold a lock.
    fn this_thread() -> (Thread, Cell<bool>);
}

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

/// For a hook that only adds detail. If it cannot, no byte goes uncounted.
#[inline(always)]
pub fn observe<T>(work: impl FnOnce(&Tracker) -> Option<T>) -> Option<T> {
    if this_thread().1.get() { None } else { update(|tracker| Some(work(tracker))).flatten() }
}

#[inline(always)]
fn within<T>(
    process: impl FnOnce() -> Option<&'static Account>,
    work: impl FnOnce(&Tracker) -> Option<T>,
) -> Option<T> {
    let (thread, busy) = this_thread();
    // A signal handler, or a replaced malloc, has called CUDA while this thread may hold a lock. If the handler has
    // jumped out, the flag stays set, and so the figures stay incomplete.
    if busy.replace(true) {
        root::current()?.stats.note(Note::Missed, None);
        return None;
    }
    // A call would pass the event through memory, and copying it stalls the processor.
    let result = errno::keeping(
        #[inline(always)]
        || {
            let process = process()?;
            let result = work(&Tracker { process, thread });
            if result.is_none() {
                process.stats.note(Note::Missed, None);
            }
            result
        },
    );
    busy.set(false);
    result
}

/// Tells the user something about this process's figures.
#[cold]
pub fn note(note: Note, subject: Option<&[u8]>) {
    count(|tracker| {
        tracker.process.stats.note(note, subject);
        Some(())
    });
}

/// Changes with each allocation of this thread that is counted, even as a failure.
pub fn attempts() -> u32 {
    this_thread().0.attempts()
}

/// Leaves what gpualloc could not read once the process is gone. Counting goes on, for later destructors.
pub fn record_exit() {
    update(|tracker| tracker.settle_regions());
    if let Some(stats) = root::current().map(|process| process.stats) {
        let (rss_bytes, peak_rss_bytes) = identity::resident_bytes().unwrap_or_default();
        stats.set(Id::HEADER, field!(Header.rss_bytes), rss_bytes);
        stats.set(Id::HEADER, field!(Header.peak_rss_bytes), peak_rss_bytes);
        stats.set(Id::HEADER, field!(Header.ended_ns), host::clock_ns(libc::CLOCK_MONOTONIC_COARSE));
    }
}
