//! A lock for sections of a few dozen nanoseconds.

use core::cell::UnsafeCell;
use core::hint::spin_loop;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::{AtomicBool, Ordering};

use rustix::thread::{Timespec, nanosleep, sched_yield};

/// Waiters poll, so that unlocking is a plain store and costs no second atomic operation.
#[derive(Default)]
pub struct Lock<T> {
    held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through a guard, and there is one guard at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self { held: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    pub fn lock(&self) -> Guard<'_, T> {
        if self.held.swap(true, Ordering::Acquire) {
            self.wait();
        }
        Guard { held: &self.held, value: self.value.get() }
    }

    #[cold]
    fn wait(&self) {
        let mut round = 0;
        while self.held.load(Ordering::Relaxed) || self.held.swap(true, Ordering::Acquire) {
            back_off(round);
            round = round.saturating_add(1);
        }
    }
}

/// Waits longer with each round. Even the first lets a busy holder keep its cache lines for many events, and the
/// later ones sleep, so that a holder of lower priority gets to run.
pub fn back_off(round: u32) {
    match round {
        ..4 => (0..64 << round).for_each(|_| spin_loop()),
        4..8 => sched_yield(),
        _ => drop(nanosleep(&Timespec { tv_sec: 0, tv_nsec: 50_000 })),
    }
}

pub struct Guard<'a, T> {
    held: &'a AtomicBool,
    value: *mut T,
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the lock is held.
        unsafe { &*self.value }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the lock is held.
        unsafe { &mut *self.value }
    }
}

impl<T> Drop for Guard<'_, T> {
    fn drop(&mut self) {
        self.held.store(false, Ordering::Release);
    }
}
