//! What `gpualloc run` has told the process through its environment.

use core::ffi::CStr;
use core::sync::atomic::{AtomicBool, Ordering};

use gpualloc_account::heap;
use gpualloc_stats::job;
use once_cell::race::OnceRef;

use super::{fork_gate, root};
use crate::loader;

pub struct Settings {
    /// The value of [`job::VARIABLE`].
    pub jobs: &'static [u8],
    pub stacks: bool,
    pub categories: bool,
    pub keepers: bool,
}

static SETTINGS: OnceRef<Settings> = OnceRef::new();
static WATCHING_FORKS: AtomicBool = AtomicBool::new(false);

/// None outside a job. Another library's constructor may ask before ours has run.
pub fn get() -> Option<&'static Settings> {
    SETTINGS.get().or_else(read)
}

#[cold]
fn read() -> Option<&'static Settings> {
    if !WATCHING_FORKS.swap(true, Ordering::Relaxed) {
        // SAFETY: the handlers last as long as the process.
        unsafe { libc::pthread_atfork(Some(fork_gate::close), Some(fork_gate::open), Some(in_child)) };
    }
    let read = || {
        let jobs = heap::collect(variable(job::VARIABLE)?.iter().copied())?.leak();
        let stacks = variable(job::NO_STACKS_VARIABLE).is_none();
        let categories = stacks && variable(job::NO_CATEGORIES_VARIABLE).is_none();
        let keepers = categories && variable(job::NO_KEEPERS_VARIABLE).is_none();
        heap::leak(Settings { jobs, stacks, categories, keepers })
    };
    SETTINGS.get_or_try_init(|| read().ok_or(())).ok()
}

extern "C" fn in_child() {
    root::forget_parent();
    fork_gate::reset();
    loader::forget_unloads_in_progress();
}

/// Use it at once: it lasts only until the variable is changed.
pub fn variable(name: &CStr) -> Option<&[u8]> {
    // SAFETY: getenv gives null or a string.
    unsafe { libc::getenv(name.as_ptr()).as_ref().map(|value| CStr::from_ptr(value).to_bytes()) }
}
