//! The driver's libraries, and the questions that this library asks it.
//!
//! All are plain queries: none starts the driver, makes a context, synchronises or disturbs a stream capture. They are
//! found by export name, because a base name's signature changes with the version.
//!
//! A process can hold several copies of the driver: `libcuda.so` may be a file of its own, and on WSL2 a thin library
//! stands in front of the real one. They are numbered in order of loading.

use core::cell::Cell;
use core::ffi::c_void;

use gpualloc_account::{DeviceProperties, Ordinal};

use crate::arch::per_thread;
use crate::loader::{self, Library, Symbol};

/// Questions about calls to later copies go to the first.
const ASKED_COPIES: usize = 3;

per_thread! {
    /// The copy that the thread has called last.
    fn called_copy() -> Cell<usize>;
}

/// Sends this thread's questions to that copy, which may have contexts of its own.
pub fn ask_copy(copy: usize) {
    called_copy().set(if copy < ASKED_COPIES { copy } else { 0 });
}

fn is_driver(library: &Library) -> bool {
    library.name().starts_with(b"libcuda.so") || library.file_name().starts_with(b"libcuda.so")
}

fn copies() -> impl Iterator<Item = Library> {
    loader::all().into_iter().filter(is_driver)
}

fn first_copy() -> Option<Library> {
    static INSIDE: Symbol = Symbol::new("");
    containing(INSIDE.resolve(|_| loader::find_map(|library| is_driver(library).then(|| library.inner_address())))?)
}

/// The copy of the driver that has this address.
pub fn containing(address: usize) -> Option<Library> {
    loader::containing(address).map(|image| image.library).filter(is_driver)
}

pub fn number_of(copy: &Library) -> Option<usize> {
    let is_it = |library: Library| library.inner_address() == copy.inner_address();
    if first_copy().is_some_and(is_it) { Some(0) } else { copies().position(is_it) }
}

/// The function in that copy, or else in the first that has it.
pub fn function(symbol: &Symbol, copy: usize) -> Option<usize> {
    symbol.resolve(|name| {
        let own = if copy == 0 { first_copy() } else { copies().nth(copy) };
        let in_any = || loader::find_map(|library| library.address_of(name).filter(|_| is_driver(library)));
        own.and_then(|library| library.address_of(name)).or_else(in_any)
    })
}

/// Calls a driver function, and gives Some if it is there and succeeds.
macro_rules! ask {
    ($name:ident($($argument:expr => $type:ty),*)) => {{
        static SYMBOLS: [Symbol; ASKED_COPIES] = [const { Symbol::new(stringify!($name)) }; ASKED_COPIES];
        let copy = called_copy().get();
        SYMBOLS.get(copy).and_then(|symbol| function(symbol, copy)).and_then(|address| {
            // SAFETY: each use spells out the signature in cuda.h, and passes pointers to its own variables.
            let function = unsafe { core::mem::transmute::<usize, extern "C" fn($($type),*) -> u32>(address) };
            (function($($argument),*) == 0).then_some(())
        })
    }};
}

pub fn current_context() -> Option<u64> {
    let mut context = 0;
    ask!(cuCtxGetCurrent(&mut context => &mut u64))?;
    Some(context).filter(|&context| context != 0).map(distinct_handle)
}

/// Two copies of the driver can give out the same handle.
pub fn distinct_handle(handle: u64) -> u64 {
    handle ^ (called_copy().get() as u64).rotate_right(2)
}

pub fn current_device() -> Option<Ordinal> {
    let mut device = Ordinal(0);
    ask!(cuCtxGetDevice(&mut device => &mut Ordinal)).map(|()| device)
}

pub fn properties(device: Ordinal) -> Option<DeviceProperties> {
    let mut found = DeviceProperties { uuid: [0; 16], name: [0; 128], total_bytes: 0 };
    // Only the newer one tells MIG slices apart.
    ask!(cuDeviceGetUuid_v2(&mut found.uuid => &mut [u8; 16], device => Ordinal))
        .or_else(|| ask!(cuDeviceGetUuid(&mut found.uuid => &mut [u8; 16], device => Ordinal)))?;
    ask!(cuDeviceGetName(&mut found.name => &mut [u8; 128], 127 => i32, device => Ordinal));
    ask!(cuDeviceTotalMem_v2(&mut found.total_bytes => &mut u64, device => Ordinal));
    Some(found)
}

pub fn primary_is_active(device: Ordinal) -> Option<bool> {
    let (mut flags, mut active) = (0, 0);
    ask!(cuDevicePrimaryCtxGetState(device => Ordinal, &mut flags => &mut u32, &mut active => &mut i32))?;
    Some(active != 0)
}

/// `per_thread` says what the null stream means.
pub fn is_capturing(stream: u64, per_thread: bool) -> bool {
    let mut status = 0;
    match per_thread {
        true => ask!(cuStreamIsCapturing_ptsz(stream => u64, &mut status => &mut u32)),
        false => ask!(cuStreamIsCapturing(stream => u64, &mut status => &mut u32)),
    }
    .is_some_and(|()| status != 0)
}

pub enum Residence {
    Host,
    Device(Ordinal),
    Managed(Option<Ordinal>),
}

/// None for memory that the driver does not know.
pub fn residence(address: u64) -> Option<Residence> {
    let [memory_type, managed, ordinal] = relaxed(|| attributes(address, [MEMORY_TYPE, IS_MANAGED, ORDINAL]))?;
    Residence::of(memory_type, managed, ordinal)
}

/// The same for a block of a stream-ordered pool, with that pool's figures if it is on a device.
pub fn residence_and_pool(address: u64) -> Option<(Residence, Option<Pool>)> {
    relaxed(|| {
        let [memory_type, managed, ordinal, pool] = attributes(address, [MEMORY_TYPE, IS_MANAGED, ORDINAL, POOL])?;
        let residence = Residence::of(memory_type, managed, ordinal)?;
        let on_device = matches!(residence, Residence::Device(_)) && pool != 0;
        Some((residence, on_device.then(|| read_pool(pool)).flatten()))
    })
}

const MEMORY_TYPE: u32 = 2;
const IS_MANAGED: u32 = 8;
const ORDINAL: u32 = 9;
const POOL: u32 = 17;

fn attributes<const COUNT: usize>(address: u64, names: [u32; COUNT]) -> Option<[u64; COUNT]> {
    let mut values = [0u64; COUNT];
    let outputs = values.each_mut().map(|value| (value as *mut u64).cast::<c_void>());
    ask!(cuPointerGetAttributes(
        COUNT as u32 => u32, names.as_ptr() => *const u32, outputs.as_ptr() => *const *mut c_void, address => u64
    ))?;
    Some(values)
}

impl Residence {
    fn of(memory_type: u64, managed: u64, ordinal: u64) -> Option<Self> {
        let ordinal = (ordinal as i32 >= 0).then_some(Ordinal(ordinal as u32));
        match memory_type as u32 {
            _ if managed as u32 != 0 => Some(Self::Managed(ordinal)),
            1 => Some(Self::Host),
            2 => ordinal.map(Self::Device),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct Pool {
    /// A [`distinct_handle`].
    pub handle: u64,
    pub reserved_bytes: u64,
    /// What it holds above this, it releases at a synchronisation.
    pub threshold_bytes: u64,
}

/// Only for a pool that the calling thread has just used, since any other may be destroyed meanwhile.
pub fn pool(handle: u64) -> Option<Pool> {
    relaxed(|| read_pool(handle))
}

fn read_pool(handle: u64) -> Option<Pool> {
    const RELEASE_THRESHOLD: u32 = 4;
    const RESERVED: u32 = 5;
    let [reserved_bytes, threshold_bytes] = [RESERVED, RELEASE_THRESHOLD].map(|attribute| {
        let mut value = 0;
        ask!(cuMemPoolGetAttribute(handle => u64, attribute => u32, &mut value => &mut u64)).map(|()| value)
    });
    Some(Pool { handle: distinct_handle(handle), reserved_bytes: reserved_bytes?, threshold_bytes: threshold_bytes? })
}

/// None unless the current context is on that device.
pub fn free_bytes(device: Ordinal) -> Option<u64> {
    let (mut free, mut total) = (0, 0);
    current_device().filter(|&current| current == device)?;
    relaxed(|| ask!(cuMemGetInfo_v2(&mut free => &mut u64, &mut total => &mut u64))).map(|()| free)
}

/// In the default mode, a call that is unsafe during capture invalidates any thread's capture.
fn relaxed<T>(query: impl FnOnce() -> Option<T>) -> Option<T> {
    let exchange = |mode: &mut u32| ask!(cuThreadExchangeStreamCaptureMode(mode => &mut u32));
    let mut mode = 2;
    exchange(&mut mode)?;
    let result = query();
    exchange(&mut mode);
    result
}
