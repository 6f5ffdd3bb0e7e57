//! The thread that reads the counters between JAX's calls, since frees come later than the calls that ask for them.

use core::ffi::c_void;
use core::mem::MaybeUninit;
use core::ptr;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;

use gpualloc_stats::write::Lock;
use rustix::thread::{Timespec, nanosleep};

use super::clients::{Clients, poll};
use super::pjrt::Api;
use crate::process::{self, PerProcess};

const POLL_EVERY: Timespec = Timespec { tv_sec: 0, tv_nsec: 10_000_000 };

static POLLER: PerProcess<Poller> = PerProcess::new();

#[derive(Default)]
struct Poller {
    thread: Lock<Option<libc::pthread_t>>,
    stop: AtomicBool,
}

pub fn watch(api: Api, client: u64) {
    process::count(|tracker| {
        Clients::with(tracker, |state| state.add(api, client))?;
        POLLER.of(tracker)?.start()
    });
}

/// Reads a client for the last time, or all of them. The thread ends with the last.
pub fn stop_watching(client: Option<u64>) {
    poll();
    process::update(|tracker| {
        let poller = POLLER.of(tracker)?;
        let mut thread = poller.thread.lock();
        let any_left = Clients::with(tracker, |state| Some(state.remove(client)))?;
        if let Some(thread) = thread.take_if(|_| !any_left) {
            poller.stop.store(true, SeqCst);
            // SAFETY: the thread was started here, and is joined once.
            unsafe { libc::pthread_join(thread, ptr::null_mut()) };
        }
        Some(())
    });
}

/// A leaked array or a daemon thread keeps the client from being destroyed.
extern "C" fn at_exit() {
    stop_watching(None);
}

impl Poller {
    fn start(&'static self) -> Option<()> {
        extern "C" fn read(poller: *mut c_void) -> *mut c_void {
            // SAFETY: it is the reference given below.
            while !unsafe { &*poller.cast::<Poller>() }.stop.load(SeqCst) {
                poll();
                let _ = nanosleep(&POLL_EVERY);
            }
            ptr::null_mut()
        }
        let mut running = self.thread.lock();
        if running.is_some() {
            return Some(());
        }
        self.stop.store(false, SeqCst);
        let (mut all, mut before, mut thread) = (MaybeUninit::uninit(), MaybeUninit::uninit(), 0);
        // SAFETY: each set is written before it is read. The thread inherits a full mask, so it takes no signal.
        unsafe {
            libc::sigfillset(all.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
            let error = libc::pthread_create(&mut thread, ptr::null(), read, ptr::from_ref(self).cast_mut().cast());
            libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
            *running = Some((error == 0).then_some(thread)?);
            libc::pthread_setname_np(thread, c"gpualloc".as_ptr());
            libc::atexit(at_exit);
        }
        Some(())
    }
}
