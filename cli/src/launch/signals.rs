//! Signals, taken by waiting for them and never by a handler.

use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use libc::c_int;

#[derive(Clone, Copy)]
pub struct Set(libc::sigset_t);

impl Set {
    pub fn of(signals: impl IntoIterator<Item = c_int>) -> Self {
        let mut set = MaybeUninit::uninit();
        // SAFETY: the set is emptied before it is used.
        unsafe {
            libc::sigemptyset(set.as_mut_ptr());
            for signal in signals {
                libc::sigaddset(set.as_mut_ptr(), signal);
            }
            Self(set.assume_init())
        }
    }

    /// Changes this thread's mask, and that of the threads which it starts afterwards. Gives the old one.
    pub fn apply(&self, how: c_int) -> Self {
        let mut old = Self::of([]);
        // SAFETY: both are valid sets.
        unsafe { libc::pthread_sigmask(how, &self.0, &mut old.0) };
        old
    }

    /// Takes one of these signals, which must be blocked.
    pub fn wait(&self, patience: Option<Duration>) -> Option<c_int> {
        let limit =
            patience.map(|time| libc::timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos().into() });
        // SAFETY: the set is valid, and the limit is valid or null.
        let signal =
            unsafe { libc::sigtimedwait(&self.0, ptr::null_mut(), limit.as_ref().map_or(ptr::null(), ptr::from_ref)) };
        (signal > 0).then_some(signal)
    }
}

/// Gives whether it was ignored before.
pub fn set_ignored(signal: c_int, ignored: bool) -> bool {
    // SAFETY: no handler is installed.
    unsafe { libc::signal(signal, if ignored { libc::SIG_IGN } else { libc::SIG_DFL }) == libc::SIG_IGN }
}

pub fn send(pid: u32, signal: c_int) {
    // SAFETY: it has no precondition.
    unsafe { libc::kill(pid as libc::pid_t, signal) };
}

/// Lets a blocked signal have its default effect on this process.
pub fn suffer(signal: c_int) {
    set_ignored(signal, false);
    let old = Set::of([signal]).apply(libc::SIG_UNBLOCK);
    // SAFETY: it has no precondition.
    unsafe { libc::raise(signal) };
    old.apply(libc::SIG_SETMASK);
}

static PIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

/// Rust ignores SIGPIPE before `main`, so what gpualloc was started with can be seen only here.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_PIPE: extern "C" fn() = {
    extern "C" fn note() {
        PIPE_WAS_IGNORED.store(set_ignored(libc::SIGPIPE, true), Ordering::Relaxed);
    }
    note
};

pub fn pipe_was_ignored() -> bool {
    PIPE_WAS_IGNORED.load(Ordering::Relaxed)
}
