//! State of a hook's own that starts afresh in a forked child, as the counts do.

use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{AcqRel, Acquire};

use gpualloc_account::{Account, Tracker, heap};

pub struct PerProcess<T>(AtomicPtr<Owned<T>>);

struct Owned<T> {
    account: *const Account,
    value: T,
}

impl<T: Default + Sync + 'static> PerProcess<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    /// None if there is no memory.
    pub fn of(&self, tracker: &Tracker) -> Option<&'static T> {
        let found = self.0.load(Acquire);
        // SAFETY: it is null or leaked.
        match unsafe { found.as_ref() } {
            Some(owned) if ptr::eq(owned.account, tracker.process) => Some(&owned.value),
            _ => self.make(tracker, found),
        }
    }

    #[cold]
    fn make(&self, tracker: &Tracker, inherited: *mut Owned<T>) -> Option<&'static T> {
        let made = heap::leak(Owned { account: tracker.process, value: T::default() })?;
        // It fails if another thread has been quicker.
        let _ = self.0.compare_exchange(inherited, ptr::from_ref(made).cast_mut(), AcqRel, Acquire);
        self.of(tracker)
    }
}
