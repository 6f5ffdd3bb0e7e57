//! Tells which stream and which private pool each of PyTorch's segments is for, so that a failure has the pool's map.
//!
//! A segment is made for one block, whose event follows on the same thread. So the stream is asked for only then.

use alloc::vec::Vec;
use core::cell::Cell;
use core::mem::transmute;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use gpualloc_account::map::mix;
use gpualloc_account::{Arena, Block, Booking, Caller, Ordinal, PoolLayout, Tracker, Usability, heap};
use gpualloc_stats::layout::PoolUse;
use gpualloc_stats::write::Lock;

use crate::arch::per_thread;
use crate::call::Call;
use crate::cuda::virtual_memory;
use crate::process;
use crate::process::PerProcess;
use crate::{driver, loader};

/// Requests up to the first size are served from segments, or pages, of the second, and no others are.
const SMALL_REQUEST_BYTES: u64 = 1 << 20;
const SMALL_SEGMENT_BYTES: u64 = 2 << 20;
/// Set in the number of a private pool that the program gave to a capture.
const SHARED: u64 = 1 << 63;

/// What each arena is for. Arenas are numbered from 1.
static PURPOSES: PerProcess<Lock<Vec<Purpose>>> = PerProcess::new();
/// The private pool of the capture that began last.
static CAPTURE_POOL: AtomicU64 = AtomicU64::new(1);

per_thread! {
    /// The thread's count of attempts after its last block.
    fn attempts_before() -> Cell<u32>;
}

#[derive(Clone, Copy, PartialEq)]
struct Purpose {
    device: Ordinal,
    stream: u64,
    private_pool: Option<u64>,
    small: bool,
}

/// `c10::cuda::CUDAStream`, which is returned in two registers. Only the low two bytes of the first are defined.
#[repr(C)]
struct Stream {
    device: u64,
    id: u64,
}

/// `at::cuda::CUDAGraph::capture_begin(this, pool, mode)`. The pool is two words, which are 0 for a new one.
pub fn capture_begins(call: &Call) {
    static CAPTURES: AtomicU64 = AtomicU64::new(1);
    let pool = match [1, 2].map(|index| call.argument::<u64>(index)) {
        [0, 0] => CAPTURES.fetch_add(1, Relaxed) + 1,
        [first, second] => mix(mix(0, first), second) | SHARED,
    };
    CAPTURE_POOL.store(pool, Relaxed);
    process::observe(|tracker| {
        tracker.process.begin_capture();
        Some(())
    });
}

/// Call it once a block has been counted.
#[inline(always)]
pub fn after_block(tracker: &Tracker, call: &Call, booking: Booking, address: u64, bytes: u64) {
    let attempts = tracker.thread.attempts();
    if attempts_before().replace(attempts).wrapping_add(1) != attempts {
        label_segment(tracker, call, booking, address, bytes);
    }
}

/// The thread has called the driver since its last block, perhaps for this one.
#[cold]
fn label_segment(tracker: &Tracker, call: &Call, booking: Booking, address: u64, bytes: u64) -> Option<()> {
    let (purpose, purposes) = (Purpose::now(call, booking.device?)?, PURPOSES.of(tracker)?);
    let arena = |segment_bytes: u64, expandable: bool| {
        // Pages can be of any size, but a block in them is never much larger than what was asked for.
        let small = if expandable { bytes <= SMALL_REQUEST_BYTES } else { segment_bytes == SMALL_SEGMENT_BYTES };
        let (purpose, mut purposes) = (Purpose { small, ..purpose }, purposes.lock());
        let known = purposes.iter().position(|known| *known == purpose);
        let next = Some(purposes.len()).filter(|&next| next < u16::MAX.into());
        let index = known.or_else(|| next.filter(|_| heap::push(&mut purposes, purpose).is_some()));
        index.map_or(Arena::NONE, |index| Arena(index as u16 + 1))
    };
    let known = purposes.lock().len();
    let expandable = !tracker.set_arena(address, |segment_bytes| arena(segment_bytes, false));
    if expandable {
        virtual_memory::set_arena(tracker, address, bytes, arena(0, true))?;
    }
    let all = heap::collect(purposes.lock().iter().copied())?;
    if all.len() == known && purpose.private_pool.is_none() {
        return Some(());
    }
    let on_device = heap::collect(all.iter().copied().filter(|known| known.device == purpose.device))?;
    let is_of_graph = |segment: &Block| {
        let found = all.get(usize::from(segment.arena.0).wrapping_sub(1));
        found.is_some_and(|found| found.device == purpose.device && found.private_pool.is_some())
    };
    let mapped = virtual_memory::mappings(tracker)?.into_iter().map(|(.., block)| block);
    let graph_pool_bytes =
        tracker.plain_segments()?.chain(mapped).filter(is_of_graph).map(|segment| segment.bytes).sum();
    tracker.set_pool_use(booking, PoolUse { graph_pool_bytes, ..summary(&on_device, expandable) })
}

fn summary(purposes: &[Purpose], expandable: bool) -> PoolUse {
    let distinct = |key: fn(&Purpose) -> Option<u64>| {
        let mut keys = heap::collect(purposes.iter().filter_map(key)).unwrap_or_default();
        keys.sort_unstable();
        keys.dedup();
        keys.len() as u64
    };
    PoolUse {
        streams: distinct(|purpose| purpose.private_pool.is_none().then_some(purpose.stream)),
        graph_pools: distinct(|purpose| purpose.private_pool),
        shared_graph_pools: distinct(|purpose| purpose.private_pool.filter(|pool| pool & SHARED != 0)),
        expandable: expandable.into(),
        graph_pool_bytes: 0,
    }
}

/// Records a request that has failed, with the pool's map if that can be had.
pub fn failed(tracker: &Tracker, call: &Call, requester: &impl Caller, bytes: u64, booking: Booking) -> Option<()> {
    let known = || {
        let wanted = Purpose { small: bytes <= SMALL_REQUEST_BYTES, ..Purpose::now(call, booking.device?)? };
        let purposes = heap::collect(PURPOSES.of(tracker)?.lock().iter().copied())?;
        Some((wanted, purposes, virtual_memory::mappings(tracker)?))
    };
    let Some((wanted, purposes, mappings)) = known() else {
        return tracker.failed(requester, bytes, booking, false);
    };
    let usability = |arena: Arena| {
        purposes
            .get(usize::from(arena.0).wrapping_sub(1))
            .map_or(Usability::OtherSize, |purpose| purpose.usability(wanted))
    };
    // The allocator gives back its idle segments before it gives up, except during a capture.
    let layout = PoolLayout { mappings: &mappings, usability: &usability, trimmed: wanted.private_pool.is_none() };
    tracker.failed_in_pool(requester, bytes, booking, &layout)
}

impl Purpose {
    /// Of a large request that this thread makes. `call` comes from the allocator, whose library has both functions.
    fn now(call: &Call, device: Ordinal) -> Option<Self> {
        let library = loader::containing(call.return_address())?.library;
        let names = ["_ZN3c104cuda20getCurrentCUDAStreamEa", "_ZNK3c104cuda10CUDAStream6streamEv"];
        let [Some(current), Some(handle)] = names.map(|name| library.address_of(name)) else { return None };
        // SAFETY: the names spell out the arguments. The allocator has called both for this request, so neither throws.
        let stream = unsafe {
            let stream = transmute::<usize, extern "C" fn(i8) -> Stream>(current)(device.0 as i8);
            transmute::<usize, extern "C" fn(&Stream) -> u64>(handle)(&stream)
        };
        // The default stream is never captured, and the driver would refuse the question during another's capture.
        let captured = stream != 0 && driver::is_capturing(stream, false);
        Some(Self { device, stream, private_pool: captured.then(|| CAPTURE_POOL.load(Relaxed)), small: false })
    }

    fn usability(self, wanted: Self) -> Usability {
        match self {
            _ if self == wanted => Usability::Usable,
            Self { private_pool: Some(_), .. } if self.private_pool != wanted.private_pool => Usability::Private,
            _ if (self.stream, self.private_pool) != (wanted.stream, wanted.private_pool) => Usability::OtherStream,
            _ => Usability::OtherSize,
        }
    }
}
