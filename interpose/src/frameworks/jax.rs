//! JAX. Its allocator is hidden inside its plugin, so its own counters are polled through the plugin's C API.

use alloc::vec::Vec;
use core::cmp::Reverse;
use core::ffi::c_void;
use core::mem::{MaybeUninit, transmute};
use core::ptr;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use gpualloc_account::map::mix;
use gpualloc_account::{Ordinal, Place, Tracker, heap};
use gpualloc_model::Layer;
use gpualloc_stats::layout::Note;
use gpualloc_stats::write::Lock;
use once_cell::race::OnceRef;
use rustix::thread::{Timespec, nanosleep};

use super::pjrt::{self, Api};
use crate::call::Call;
use crate::process::{self, PerProcess, fork_gate};
use crate::{errno, loader};

pub const ENTRY_POINT: &[u8] = b"GetPjrtApi";
const POLL_EVERY: Timespec = Timespec { tv_sec: 0, tv_nsec: 10_000_000 };

static REAL_ENTRY_POINT: AtomicUsize = AtomicUsize::new(0);
static CLIENTS: PerProcess<Clients> = PerProcess::new();
static TABLES: OnceRef<Tables> = OnceRef::new();

struct Tables {
    real: Api,
    wrapped: &'static [usize],
}

#[derive(Default)]
struct Clients {
    /// Held while they are read, so that none is destroyed meanwhile.
    devices: Lock<Vec<Device>>,
    reader: Lock<Option<libc::pthread_t>>,
    stop: AtomicBool,
    last_refusal: AtomicU64,
}

struct Device {
    client: u64,
    handle: u64,
    ordinal: Ordinal,
}

/// What `dlsym` gives in place of a plugin's entry point. Plugins for other hardware are left alone.
pub fn wrap_entry_point(address: usize) -> Option<usize> {
    loader::containing(address).filter(|image| image.module.file_name().contains(b"cuda"))?;
    let first = REAL_ENTRY_POINT.compare_exchange(0, address, SeqCst, SeqCst).map_or_else(|first| first, |_| address);
    (first == address).then_some(entry_point as *const () as usize)
}

extern "C" fn entry_point() -> *const usize {
    // SAFETY: this is handed out only once the real one is known.
    let table = unsafe { transmute::<usize, extern "C" fn() -> *const usize>(REAL_ENTRY_POINT.load(SeqCst))() };
    let wrap = || {
        // SAFETY: it is the plugin's table.
        let Some(real) = (unsafe { Api::new(table) }) else {
            note(Note::UnknownFramework);
            return None;
        };
        let words = real.0.iter().enumerate().map(|(index, &word)| match index {
            pjrt::ERROR_MESSAGE => error_message as *const () as usize,
            pjrt::CLIENT_CREATE => create_client as *const () as usize,
            pjrt::CLIENT_DESTROY => destroy_client as *const () as usize,
            pjrt::CLEAR_MEMORY_STATS => clear_stats as *const () as usize,
            _ => word,
        });
        heap::leak(Tables { real, wrapped: heap::collect(words)?.leak() })
    };
    errno::keeping(|| TABLES.get_or_try_init(|| wrap().ok_or(()))).map_or(table, |tables| tables.wrapped.as_ptr())
}

fn note(note: Note) {
    process::note(note, Some(Layer::Jax.name().as_bytes()));
}

/// # Safety
/// JAX must have made this call.
unsafe fn forward(function: usize, arguments: *mut u64) -> usize {
    // SAFETY: the caller's promise.
    TABLES.get().map_or(0, |tables| unsafe { tables.real.call(function, arguments) })
}

unsafe extern "C" fn create_client(arguments: *mut u64) -> usize {
    // SAFETY: JAX's own arguments.
    let error = unsafe { forward(pjrt::CLIENT_CREATE, arguments) };
    if error == 0 {
        // SAFETY: the call has succeeded, and so has written it.
        let client = unsafe { *arguments.add(pjrt::CREATED_CLIENT) };
        process::count(|tracker| {
            let clients = CLIENTS.of(tracker)?;
            for (handle, ordinal) in TABLES.get()?.real.devices(client) {
                heap::push(&mut clients.devices.lock(), Device { client, handle, ordinal })?;
            }
            clients.start_reader()
        });
    }
    error
}

unsafe extern "C" fn destroy_client(arguments: *mut u64) -> usize {
    // SAFETY: JAX's own arguments.
    unsafe {
        let client = *arguments.add(pjrt::OBJECT);
        let_go(|device| device.client == client);
        forward(pjrt::CLIENT_DESTROY, arguments)
    }
}

unsafe extern "C" fn clear_stats(arguments: *mut u64) -> usize {
    poll();
    // SAFETY: JAX's own arguments.
    unsafe { forward(pjrt::CLEAR_MEMORY_STATS, arguments) }
}

/// Running out of the pool makes no driver call fail, so it shows only when JAX reads the error.
unsafe extern "C" fn error_message(arguments: *mut u64) -> usize {
    // SAFETY: JAX's own arguments, in which the call leaves a message that lasts as long as the error.
    let (result, message) = unsafe {
        let result = forward(pjrt::ERROR_MESSAGE, arguments);
        let [start, length] = *arguments.add(pjrt::MESSAGE).cast::<[usize; 2]>();
        (result, ptr::slice_from_raw_parts(start as *const u8, length).as_ref())
    };
    if let Some((bytes, device)) = message.and_then(pjrt::refused_request) {
        poll();
        process::update(|tracker| record_refusal(tracker, bytes, device));
    }
    result
}

fn record_refusal(tracker: &Tracker, bytes: u64, named: Option<Ordinal>) -> Option<()> {
    let (clients, api) = (CLIENTS.of(tracker)?, TABLES.get()?.real);
    // If the message names no device, it is taken to be the one that has been fullest.
    let fullest = fork_gate::without_fork(|| {
        let devices = clients.devices.lock();
        let possible = devices.iter().filter(|device| named.is_none_or(|named| named == device.ordinal));
        let each = possible.filter_map(|device| Some((device.ordinal, api.stats(device.handle)?)));
        each.min_by_key(|(_, stats)| Reverse((stats.peak_bytes, stats.live_bytes)))
    });
    let Some((ordinal, stats)) = fullest else { return Some(()) };
    // Each output of a computation that failed repeats its error.
    let identity = mix(bytes, stats.allocs);
    if clients.last_refusal.swap(identity, SeqCst) == identity {
        return Some(());
    }
    let place = Place { pool_bytes: stats.pool_bytes, ..Place::on(ordinal, Layer::Jax) };
    tracker.set_limit(place, stats.limit_bytes.unwrap_or(0))?;
    tracker.failed(&Call::WITHOUT_CALLER, bytes, place, false)
}

/// A leaked array or a daemon thread keeps the client from being destroyed.
extern "C" fn at_exit() {
    let_go(|_| true);
}

fn let_go(chosen: impl Fn(&Device) -> bool) {
    poll();
    process::update(|tracker| {
        let clients = CLIENTS.of(tracker)?;
        let mut reader = clients.reader.lock();
        let mut devices = clients.devices.lock();
        devices.retain(|device| !chosen(device));
        let last = reader.take_if(|_| devices.is_empty());
        drop(devices);
        if let Some(thread) = last {
            clients.stop.store(true, SeqCst);
            // SAFETY: the thread was started here, and is joined once.
            unsafe { libc::pthread_join(thread, ptr::null_mut()) };
        }
        Some(())
    });
}

impl Clients {
    fn start_reader(&'static self) -> Option<()> {
        extern "C" fn read(clients: *mut c_void) -> *mut c_void {
            // SAFETY: it is the reference given below.
            while !unsafe { &*clients.cast::<Clients>() }.stop.load(SeqCst) {
                poll();
                let _ = nanosleep(&POLL_EVERY);
            }
            ptr::null_mut()
        }
        let mut reader = self.reader.lock();
        if reader.is_some() {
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
            *reader = Some((error == 0).then_some(thread)?);
            libc::pthread_setname_np(thread, c"gpualloc".as_ptr());
            libc::atexit(at_exit);
        }
        Some(())
    }
}

/// Brings the layer up to date. A forked child has no clients, so it never waits on a lock that it inherited.
pub fn poll() {
    let Some(tables) = TABLES.get() else { return };
    process::update(|tracker| {
        fork_gate::without_fork(|| {
            let devices = CLIENTS.of(tracker)?.devices.lock();
            let mut ordinals = tracker.process.ordinals();
            ordinals.try_for_each(|ordinal| publish(tracker, tables.real, &devices, ordinal))
        })
    });
}

fn publish(tracker: &Tracker, api: Api, devices: &[Device], ordinal: Ordinal) -> Option<()> {
    let each = devices.iter().filter(|device| device.ordinal == ordinal).filter_map(|device| {
        let stats = api.stats(device.handle);
        if stats.is_none() {
            tracker.process.segment.note(Note::NoFrameworkStats, Some(Layer::Jax.name().as_bytes()));
        }
        stats
    });
    // `clear_backends` can leave two clients on one device.
    let sum = each.reduce(|old, new| pjrt::Stats {
        live_bytes: old.live_bytes.saturating_add(new.live_bytes),
        peak_bytes: old.peak_bytes.max(new.peak_bytes),
        allocs: old.allocs.saturating_add(new.allocs),
        pool_bytes: old.pool_bytes.zip(new.pool_bytes).map(|(old, new)| old.saturating_add(new)),
        ..new
    });
    let place = Place { pool_bytes: sum.as_ref().and_then(|sum| sum.pool_bytes), ..Place::on(ordinal, Layer::Jax) };
    let Some(sum) = sum.filter(|sum| sum.peak_bytes != 0 || tracker.has_counted(place)) else { return Some(()) };
    tracker.set_limit(place, sum.limit_bytes.unwrap_or(0))?;
    tracker.observed(place, sum.live_bytes, sum.peak_bytes, sum.allocs)
}
