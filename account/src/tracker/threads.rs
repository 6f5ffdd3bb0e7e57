//! Gives each thread that allocates a number and a record.

use core::cell::Cell;
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;

use gpualloc_stats::layout::{self, Id, Note};

use super::Tracker;
use super::failures::PendingFailure;

/// In a process. Later ones share one row.
const MAX_THREADS: usize = 4096;

/// What the counting keeps for each thread. Its default is all zeros, so it can lie in a thread-local block.
#[derive(Default)]
pub struct Thread {
    /// The address of the account to which the rest belongs. In a forked child it is the parent's.
    account: Cell<usize>,
    /// Counts from 1. All threads past the limit have 0.
    number: Cell<usize>,
    record: Cell<Id>,
    pub(super) failure: Cell<PendingFailure>,
    attempts: Cell<u32>,
}

impl Thread {
    /// Changes with each allocation that is counted, even as a failure.
    pub fn attempts(&self) -> u32 {
        self.attempts.get()
    }

    pub(super) fn count_attempt(&self) {
        self.attempts.set(self.attempts.get().wrapping_add(1));
    }
}

impl Tracker<'_> {
    /// The thread's number and record.
    pub(super) fn identify(&self) -> (usize, Id) {
        if self.thread.account.get() != ptr::from_ref(self.process) as usize {
            self.add_thread();
        }
        (self.thread.number.get(), self.thread.record.get())
    }

    #[cold]
    fn add_thread(&self) {
        let (process, thread) = (self.process, self.thread);
        let number = process.threads.fetch_add(1, Relaxed) + 1;
        let record = if number <= MAX_THREADS { self.record_thread() } else { None };
        if number > MAX_THREADS {
            process.stats.note(Note::TooManyThreads, None);
        }
        thread.account.set(ptr::from_ref(process) as usize);
        thread.number.set(if record.is_some() { number } else { 0 });
        thread.record.set(record.unwrap_or(Id::NONE));
        thread.failure.set(PendingFailure::default());
    }

    fn record_thread(&self) -> Option<Id> {
        let (tid, name) = self.process.host.thread(self.process.stats)?;
        self.process.stats.append(layout::Thread { tid: tid.into(), name: self.process.names.text(&name)? })
    }
}
