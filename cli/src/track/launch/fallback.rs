//! Keeps `run` alive for as long as its program when gpualloc itself cannot go on.
//!
//! Whoever waits for `run` takes its end for the program's, and a scheduler or container then kills what is left. So
//! after a fault, gpualloc executes itself again. That keeps its PID and its child, and drops its threads and memory.
//! The new image only passes signals on and waits.

use std::ffi::{CStr, CString, OsString};
use std::os::unix::ffi::OsStrExt;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use libc::{SIGABRT, SIGSEGV, c_char, c_int};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};

use super::signals::{self, FAULTS};

pub const NAME: &CStr = c"gpualloc-wait";

/// Comes when gpualloc has nearly used up its CPU time.
pub(super) const CPU_ALARM: c_int = libc::SIGPROF;
/// The CPU time that is kept back for waiting, unless that is more than half of the limit.
const CPU_RESERVE: Duration = Duration::from_secs(2);

/// The new image's arguments, and the addresses of its `argv`. A handler cannot allocate them.
static ARGUMENTS: OnceLock<(Vec<CString>, Vec<usize>)> = OnceLock::new();
static ARMED: AtomicBool = AtomicBool::new(false);

/// From now on a fault or an abort, which is how a failed allocation ends, leads to [`enter`].
pub(super) fn arm(program: Pid, words: &[OsString]) {
    ARGUMENTS.get_or_init(|| {
        let pid = OsString::from(program.as_raw_nonzero().to_string());
        let rest = [&pid].into_iter().chain(words).filter_map(|word| CString::new(word.as_bytes()).ok());
        let arguments: Vec<CString> = [NAME.to_owned()].into_iter().chain(rest).collect();
        let addresses = arguments.iter().map(|word| word.as_ptr() as usize).chain([0]).collect();
        (arguments, addresses)
    });
    ARMED.store(true, Ordering::SeqCst);
    extern "C" fn on_fault(signal: c_int) {
        // `exec` ends all other threads, and a program can ask to be killed when the thread that started it ends.
        let main = rustix::process::getpid();
        if rustix::thread::gettid() != main && ARMED.load(Ordering::SeqCst) {
            let main = main.as_raw_nonzero().get();
            // SAFETY: it has no precondition.
            unsafe { libc::syscall(libc::SYS_tgkill, main, main, SIGSEGV) };
            loop {
                std::thread::sleep(Duration::MAX);
            }
        }
        enter();
        signals::raise_with_default_action(signal);
    }
    FAULTS.into_iter().chain([SIGABRT]).for_each(|signal| signals::handle(signal, on_fault));
    watch_cpu_limit();
}

/// Once the program has ended there is nothing to wait for.
pub(super) fn disarm() {
    ARMED.store(false, Ordering::SeqCst);
    set_cpu_alarm(Duration::ZERO);
}

/// Gives up tracking. It returns only if the program has ended or `exec` fails, and is safe in a signal handler.
pub fn enter() {
    if let Some((_, argv)) = ARGUMENTS.get().filter(|_| ARMED.load(Ordering::SeqCst)) {
        signals::taken().apply(libc::SIG_SETMASK);
        // SAFETY: `argv` points to strings that are never freed, and ends with null.
        unsafe { libc::execv(c"/proc/self/exe".as_ptr(), argv.as_ptr().cast::<*const c_char>()) };
    }
}

/// The limit is meant for the program, which has its own copy by now. At the hard limit the kernel kills.
fn watch_cpu_limit() {
    let hard = getrlimit(Resource::Cpu).maximum;
    let _ = setrlimit(Resource::Cpu, Rlimit { current: hard, maximum: hard });
    if let Some(limit) = hard.map(Duration::from_secs) {
        let used = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
        let left = (limit - CPU_RESERVE.min(limit / 2)).saturating_sub(used);
        set_cpu_alarm(left.max(Duration::from_millis(1)));
    }
}

/// Zero cancels it.
fn set_cpu_alarm(after: Duration) {
    let time = |time: Duration| libc::timeval { tv_sec: time.as_secs() as _, tv_usec: time.subsec_micros().into() };
    let timer = libc::itimerval { it_interval: time(Duration::ZERO), it_value: time(after) };
    // SAFETY: the timer is valid, and the old one is not asked for.
    unsafe { libc::syscall(libc::SYS_setitimer, libc::ITIMER_PROF, &timer, ptr::null_mut::<libc::itimerval>()) };
}
