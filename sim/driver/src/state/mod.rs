//! What the driver knows in one process.

pub mod capture;
pub mod charge;
pub mod contents;
pub mod context;
pub mod device;
pub mod handles;
pub mod heap;
pub mod host;
pub mod mapping;
pub mod notes;
pub mod pool;
mod queue;
pub mod shadows;
pub mod stream;
mod visible;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic aborts the process, so no lock is ever poisoned.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
