//! TensorFlow, at the virtual methods of `tsl::BFCAllocator`.

use core::mem::{MaybeUninit, transmute};

use gpualloc_account::map::Map;
use gpualloc_account::{Booking, Key, Ordinal, Tracker};
use gpualloc_model::Layer;
use gpualloc_stats::layout::Note;
use gpualloc_stats::write::Lock;

use crate::call::{Call, Returned};
use crate::driver::{self, Residence};
use crate::loader;
use crate::process::{self, PerProcess};

/// By address. Those that serve host memory are None.
static ALLOCATORS: PerProcess<Lock<Map<Option<Allocator>>>> = PerProcess::new();

#[derive(Clone, Copy)]
struct Allocator {
    this: u64,
    device: Ordinal,
    limit_bytes: u64,
    allocated_size: extern "C" fn(u64, u64) -> u64,
    get_stats: extern "C" fn(u64) -> Stats,
}

/// `std::optional<AllocatorStats>`. It has grown with the versions, but its start has not changed.
#[repr(C)]
struct Stats {
    _allocs: u64,
    _live_bytes: u64,
    peak_bytes: u64,
    _largest_bytes: u64,
    /// It is written only if there is one.
    limit_bytes: MaybeUninit<u64>,
    has_limit: u8,
    _room: MaybeUninit<[u64; 64]>,
}

/// `AllocateRaw(this, alignment, bytes[, attributes])`. One form calls the other, unless that was inlined.
pub fn allocate<const HAS_ATTRIBUTES: bool>(call: &Call) -> Returned {
    let returned = call.forward();
    let (address, requested_bytes) = (returned.0, call.argument::<u64>(2));
    if requested_bytes == 0 {
        return returned;
    }
    // The driver has been asked for the pool by now, so a process that has no counts has no GPU allocator.
    process::update(|tracker| {
        let Some(allocator) = Allocator::of(tracker, call, address) else { return Some(()) };
        let booking = Booking::on(allocator.device, Layer::TensorFlow);
        if address == 0 {
            // SAFETY: the attributes start with `retry_on_failure`, which is false for optional scratch space.
            let optional = HAS_ATTRIBUTES && unsafe { call.pointee::<u8>(3) } == Some(0);
            return tracker.failed(call, requested_bytes, booking, optional);
        }
        tracker.allocated(
            call,
            Key::in_pool(Layer::TensorFlow, address),
            (allocator.allocated_size)(allocator.this, address),
            booking,
        )?;
        // These hooks run outside the allocator's lock, so threads can reach a peak that no event shows.
        tracker.raise_peak(booking, allocator.stats().peak_bytes)
    });
    returned
}

/// `DeallocateRaw(this, pointer)`. Counting it first keeps the layer from ever passing TensorFlow's own figure.
pub fn deallocate(call: &Call) -> Returned {
    let key = Key::in_pool(Layer::TensorFlow, call.argument::<u64>(1));
    process::update(|tracker| tracker.released(key));
    call.forward()
}

pub fn destroy(call: &Call) -> Returned {
    process::update(|tracker| Some(ALLOCATORS.of(tracker)?.lock().remove(call.argument::<u64>(0))));
    call.forward()
}

impl Allocator {
    /// An allocator is known by where its memory is: the number in its name is not CUDA's.
    fn of(tracker: &Tracker, call: &Call, address: u64) -> Option<Self> {
        let (this, known) = (call.argument::<u64>(0), ALLOCATORS.of(tracker)?);
        if let Some(allocator) = known.lock().get(this) {
            return allocator;
        }
        if address == 0 {
            // The allocator's very first request has failed, so it is not known yet.
            return Self::new(tracker, call, driver::current_device()?);
        }
        let allocator = match driver::residence(address) {
            Some(Residence::Device(device) | Residence::Managed(Some(device))) => Self::new(tracker, call, device),
            _ => None,
        };
        let mut known = known.lock();
        known.replace(this, allocator);
        let device = allocator?.device;
        // A card that is split into logical devices has one allocator for each.
        let limit_bytes =
            known.values().flatten().filter(|other| other.device == device).map(|other| other.limit_bytes);
        let limit_bytes = limit_bytes.fold(0, u64::saturating_add);
        drop(known);
        tracker.set_limit(Booking::on(device, Layer::TensorFlow), limit_bytes);
        allocator
    }

    fn new(tracker: &Tracker, call: &Call, device: Ordinal) -> Option<Self> {
        let library = loader::containing(call.target())?.library;
        let methods = ["_ZNK3tsl12BFCAllocator13AllocatedSizeEPKv", "_ZN3tsl12BFCAllocator8GetStatsEv"];
        let [Some(allocated_size), Some(get_stats)] = methods.map(|name| library.address_of(name)) else {
            tracker.process.stats.note(Note::UnknownFramework, Some(Layer::TensorFlow.name().as_bytes()));
            return None;
        };
        // SAFETY: the names spell out the arguments, and a result this large is returned as a C++ object is.
        let (allocated_size, get_stats) = unsafe {
            (
                transmute::<usize, extern "C" fn(u64, u64) -> u64>(allocated_size),
                transmute::<usize, extern "C" fn(u64) -> Stats>(get_stats),
            )
        };
        let allocator = Self { this: call.argument::<u64>(0), device, limit_bytes: 0, allocated_size, get_stats };
        let stats = allocator.stats();
        // SAFETY: it has one.
        let limit_bytes = if stats.has_limit == 1 { unsafe { stats.limit_bytes.assume_init() } } else { 0 };
        Some(Self { limit_bytes, ..allocator })
    }

    fn stats(&self) -> Stats {
        (self.get_stats)(self.this)
    }
}
