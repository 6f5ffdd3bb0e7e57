//! The start of a program, its forks and its exit.

use core::ffi::CStr;
use core::sync::atomic::{AtomicBool, Ordering};

use gpualloc_stats::job;
use once_cell::race::OnceRef;

use crate::loader::{self, gate};
use crate::{account, heap};

pub struct Settings {
    /// The value of [`job::VARIABLE`].
    pub jobs: &'static [u8],
    pub stacks: bool,
}

static SETTINGS: OnceRef<Settings> = OnceRef::new();
static STARTED: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = start;

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = account::say_farewell;

/// None outside a job. Another library's constructor may ask before ours has run.
pub fn settings() -> Option<&'static Settings> {
    if !STARTED.swap(true, Ordering::Relaxed) {
        // SAFETY: the handlers last as long as the process.
        unsafe { libc::pthread_atfork(Some(gate::close), Some(gate::open), Some(in_child)) };
    }
    let read = || {
        let jobs = heap::collect(variable(job::VARIABLE)?.iter().copied())?.leak();
        heap::leak(Settings { jobs, stacks: variable(job::NO_STACKS_VARIABLE).is_none() })
    };
    SETTINGS.get_or_try_init(|| read().ok_or(())).ok()
}

/// The settings are copied now, because the program may change its environment.
extern "C" fn start() {
    crate::thread::keeping_errno(settings);
}

extern "C" fn in_child() {
    account::forget_parent();
    gate::reset();
    loader::forget_unloads_in_progress();
}

/// Use it at once: it lasts only until the variable is changed.
pub fn variable(name: &CStr) -> Option<&[u8]> {
    // SAFETY: getenv gives null or a string.
    unsafe { libc::getenv(name.as_ptr()).as_ref().map(|value| CStr::from_ptr(value).to_bytes()) }
}
