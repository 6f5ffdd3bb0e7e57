//! Signals, taken by waiting for them. Only gpualloc's own faults have a handler.

use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP, c_int};

#[derive(Clone, Copy)]
pub struct Received {
    pub signal: c_int,
    /// None if the kernel raised it. Zero if the sender is outside this PID namespace.
    pub sender: Option<u32>,
}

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
    pub fn wait(&self, patience: Option<Duration>) -> Option<Received> {
        let limit =
            patience.map(|time| libc::timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos().into() });
        let mut details = MaybeUninit::<libc::siginfo_t>::zeroed();
        // SAFETY: the set is valid, the limit is valid or null, and these codes come with a sender.
        unsafe {
            let limit = limit.as_ref().map_or(ptr::null(), ptr::from_ref);
            let signal = libc::sigtimedwait(&self.0, details.as_mut_ptr(), limit);
            let details = details.assume_init();
            let was_sent = matches!(details.si_code, libc::SI_USER | libc::SI_QUEUE | libc::SI_TKILL);
            (signal > 0).then(|| Received { signal, sender: was_sent.then(|| details.si_pid() as u32) })
        }
    }
}

/// The handler runs on the thread's spare stack, so it also works after a stack overflow.
pub fn handle(signal: c_int, handler: extern "C" fn(c_int)) {
    // SAFETY: zeroes are a valid action with an empty mask, and the handler has the type that these flags ask for.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (handler as usize, libc::SA_ONSTACK);
        libc::sigaction(signal, &action, ptr::null_mut());
    }
}

/// Gives whether it was ignored before.
pub fn set_ignored(signal: c_int, ignored: bool) -> bool {
    // SAFETY: no handler is installed.
    unsafe { libc::signal(signal, if ignored { libc::SIG_IGN } else { libc::SIG_DFL }) == libc::SIG_IGN }
}

/// A `pid` of zero is this process's group.
pub fn send(pid: u32, signal: c_int) {
    // SAFETY: it has no precondition.
    unsafe { libc::kill(pid as libc::pid_t, signal) };
}

/// Lets a blocked signal have its default effect on this process.
pub fn raise_with_default_action(signal: c_int) {
    set_ignored(signal, false);
    let old = Set::of([signal]).apply(libc::SIG_UNBLOCK);
    // SAFETY: it has no precondition.
    unsafe { libc::raise(signal) };
    old.apply(libc::SIG_SETMASK);
}

/// gpualloc ignores these, so that a write to a closed pipe or past `ulimit -f` fails and does not kill it.
/// Each is listed with whether it was ignored already.
static WRITE_SIGNALS: [(c_int, AtomicBool); 2] =
    [(libc::SIGPIPE, AtomicBool::new(false)), (libc::SIGXFSZ, AtomicBool::new(false))];

/// Rust ignores SIGPIPE before `main`, so what gpualloc was started with can be seen only here.
#[used]
#[unsafe(link_section = ".init_array")]
static IGNORE_WRITE_SIGNALS: extern "C" fn() = {
    extern "C" fn ignore() {
        for (signal, was_ignored) in &WRITE_SIGNALS {
            was_ignored.store(set_ignored(*signal, true), Ordering::Relaxed);
        }
    }
    ignore
};

/// Sets them as they were when gpualloc started.
pub fn restore_write_signals() {
    for (signal, was_ignored) in &WRITE_SIGNALS {
        set_ignored(*signal, was_ignored.load(Ordering::Relaxed));
    }
}

/// Signals that mean a fault in the thread that gets them.
pub(super) const FAULTS: [c_int; 6] = [SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS];

/// The signals that gpualloc blocks and waits for.
pub(super) fn taken() -> Set {
    let standard = (1..32).filter(|signal| *signal != libc::SIGPIPE && !FAULTS.contains(signal));
    Set::of(standard.chain(libc::SIGRTMIN()..=libc::SIGRTMAX()))
}
