//! The part of PJRT's C API that tells about a plugin's memory. Within major version 0 fields are only appended.

use core::mem::transmute;
use core::slice;

use gpualloc_account::{Ordinal, Shape, heap};
use gpualloc_stats::layout::MAX_DIMENSIONS;
use once_cell::race::OnceRef;

/// Words of the table.
const VERSION: usize = 32 / 8;
const ERROR_DESTROY: usize = 40 / 8;
pub const ERROR_MESSAGE: usize = 48 / 8;
pub const CLIENT_CREATE: usize = 120 / 8;
pub const CLIENT_DESTROY: usize = 128 / 8;
const ADDRESSABLE_DEVICES: usize = 168 / 8;
pub const BUFFER_FROM_HOST: usize = 216 / 8;
const LOCAL_HARDWARE_ID: usize = 288 / 8;
const MEMORY_STATS: usize = 312 / 8;
const MEMORY_KIND: usize = 328 / 8;
const EXECUTABLE_DESTROY: usize = 360 / 8;
const EXECUTABLE_NAME: usize = 368 / 8;
const EXECUTABLE_OUTPUTS: usize = 392 / 8;
pub const LOADED_EXECUTABLE_DESTROY: usize = 440 / 8;
const GET_EXECUTABLE: usize = 448 / 8;
const LOADED_EXECUTABLE_DEVICES: usize = 456 / 8;
pub const EXECUTE: usize = 480 / 8;
pub const BUFFER_DESTROY: usize = 504 / 8;
const BUFFER_ELEMENT_TYPE: usize = 512 / 8;
const BUFFER_DIMENSIONS: usize = 520 / 8;
const BUFFER_SIZE: usize = 552 / 8;
const BUFFER_DEVICE: usize = 560 / 8;
const BUFFER_MEMORY: usize = 568 / 8;
pub const BUFFER_DELETE: usize = 576 / 8;
const BUFFER_IS_DELETED: usize = 584 / 8;
pub const BUFFER_COPY_TO_DEVICE: usize = 592 / 8;
pub const BUFFER_COPY_TO_MEMORY: usize = 776 / 8;
const COMPILED_MEMORY_STATS: usize = 808 / 8;
pub const BUFFER_UNINITIALIZED: usize = 936 / 8;
pub const CLEAR_MEMORY_STATS: usize = 1120 / 8;

/// Words of an argument block, which starts with its size and an extension.
pub const OBJECT: usize = 2;
/// Followed by its length.
pub const MESSAGE: usize = 3;
pub const CREATED_CLIENT: usize = 8;
pub const BUFFER_COPIED: usize = 4;
pub const BUFFER_MADE_EMPTY: usize = 9;
pub const BUFFER_MADE_FROM_HOST: usize = 14;

/// By the numbers of `PJRT_Buffer_Type`, from 1.
#[rustfmt::skip]
const ELEMENT_TYPES: &[&str] = &[
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float16", "float32", "float64",
    "bfloat16", "complex64", "complex128", "float8_e5m2", "float8_e4m3fn", "float8_e4m3b11fnuz", "float8_e5m2fnuz",
    "float8_e4m3fnuz", "int4", "uint4", "token", "int2", "uint2", "float8_e4m3", "float8_e3m4", "float8_e8m0fnu",
    "float4_e2m1fn",
];

static REAL: OnceRef<Api> = OnceRef::new();

/// A plugin's table of functions. Each takes an argument block, and gives an error or null.
#[derive(Clone, Copy)]
pub struct Api(pub &'static [usize]);

#[repr(C)]
pub struct ExecuteArguments {
    _size_and_extension: [u64; 2],
    pub executable: u64,
    _options: u64,
    /// A list of buffers for each device, as `results` is too.
    pub arguments: *const *const u64,
    pub devices: usize,
    pub arguments_each: usize,
    pub results: *const *const u64,
    _events: u64,
    /// 0 if it runs on the devices that it was compiled for.
    pub only_device: u64,
}

pub struct Stats {
    pub live_bytes: u64,
    pub peak_bytes: u64,
    pub allocs: u64,
    pub limit_bytes: Option<u64>,
    pub pool_bytes: Option<u64>,
}

impl Api {
    /// Makes it the real one. None for a version whose layout is not known.
    ///
    /// # Safety
    /// `table` must come from a plugin's `GetPjrtApi`.
    pub unsafe fn adopt(table: *const usize) -> Option<Self> {
        // SAFETY: it starts with its size in bytes.
        let words = unsafe { slice::from_raw_parts(table, *table.as_ref()? / 8) };
        let known = (words.len() > MEMORY_STATS && *words.get(VERSION)? as u32 == 0).then_some(Self(words))?;
        REAL.get_or_try_init(|| heap::leak(known).ok_or(())).ok().copied()
    }

    pub fn real() -> Option<Self> {
        REAL.get().copied()
    }

    /// # Safety
    /// JAX must have made this call.
    pub unsafe fn forward(function: usize, arguments: *mut u64) -> usize {
        // SAFETY: the caller's promise.
        Self::real().and_then(|api| unsafe { api.call(function, arguments) }).unwrap_or(0)
    }

    /// None if the plugin lacks the function.
    unsafe fn call(self, function: usize, arguments: *mut u64) -> Option<usize> {
        let &address = self.0.get(function).filter(|&&address| address != 0)?;
        // SAFETY: all have this signature, and the caller's arguments suit this one.
        Some(unsafe { transmute::<usize, extern "C" fn(*mut u64) -> usize>(address)(arguments) })
    }

    /// A block that is too small is refused, and they have grown over time, so `WORDS` leaves room.
    fn ask_with<const WORDS: usize>(self, function: usize, object: u64) -> Option<[u64; WORDS]> {
        let block = |object| -> [u64; WORDS] {
            core::array::from_fn(|word| match word {
                0 => WORDS as u64 * 8,
                OBJECT => object,
                _ => 0,
            })
        };
        let mut arguments = block(object);
        // SAFETY: these functions take one object, and write their results after it.
        unsafe {
            let error = self.call(function, arguments.as_mut_ptr())?;
            if error != 0 {
                self.call(ERROR_DESTROY, block(error as u64).as_mut_ptr());
            }
            (error == 0).then_some(arguments)
        }
    }

    /// For a function with one or two results.
    fn ask(self, function: usize, object: u64) -> Option<[u64; 2]> {
        self.ask_with::<12>(function, object).map(|[_, _, _, first, second, ..]| [first, second])
    }

    /// For a function that gives a list and its length.
    ///
    /// # Safety
    /// It must be a list of `T`, and may be used only while the object lasts.
    unsafe fn ask_list<'a, T>(self, function: usize, object: u64) -> Option<&'a [T]> {
        let [start, length] = self.ask(function, object)?;
        // SAFETY: the caller's promise.
        Some(if length == 0 { &[] } else { unsafe { slice::from_raw_parts(start as *const T, length as usize) } })
    }

    pub fn devices(self, client: u64) -> impl Iterator<Item = (u64, Ordinal)> {
        // SAFETY: the client owns this list of handles.
        let devices = unsafe { self.ask_list::<u64>(ADDRESSABLE_DEVICES, client) }.unwrap_or_default();
        devices
            .iter()
            .filter_map(move |&device| Some((device, Ordinal(self.ask(LOCAL_HARDWARE_ID, device)?[0] as u32))))
    }

    /// None if the allocator keeps no figures.
    pub fn stats(self, device: u64) -> Option<Stats> {
        let answer = self.ask_with::<64>(MEMORY_STATS, device)?;
        // Each figure but the first is followed by whether it is set.
        let optional =
            |byte: usize| answer.get(byte / 8 + 1).filter(|&&set| set as u8 != 0).and(answer.get(byte / 8)).copied();
        Some(Stats {
            live_bytes: answer[3],
            peak_bytes: optional(32)?,
            allocs: optional(48).unwrap_or(0),
            limit_bytes: optional(80),
            pool_bytes: optional(160),
        })
    }

    /// 0 for a buffer in host memory. None for one that stands for an error, and so has no memory.
    pub fn device_bytes(self, buffer: u64) -> Option<u64> {
        // Versions without memory spaces have only the device's.
        let memory = self.ask(BUFFER_MEMORY, buffer).map(|[memory, _]| memory).filter(|&memory| memory != 0);
        // SAFETY: the client owns this text.
        let kind = memory.and_then(|memory| unsafe { self.ask_list::<u8>(MEMORY_KIND, memory) });
        if kind.is_some_and(|kind| kind != b"device") {
            return Some(0);
        }
        let is_empty = |shape: Shape| {
            shape.dtype == "token" || shape.extents.iter().take(shape.dimensions).any(|&extent| extent == 0)
        };
        Some(self.ask(BUFFER_SIZE, buffer)?[0]).filter(|&bytes| bytes != 0 || self.shape(buffer).is_none_or(is_empty))
    }

    pub fn device_of(self, buffer: u64) -> Option<u64> {
        Some(self.ask(BUFFER_DEVICE, buffer)?[0])
    }

    pub fn is_deleted(self, buffer: u64) -> bool {
        self.ask(BUFFER_IS_DELETED, buffer).is_some_and(|[deleted, _]| deleted as u8 != 0)
    }

    pub fn shape(self, buffer: u64) -> Option<Shape> {
        let dtype = ELEMENT_TYPES.get((self.ask(BUFFER_ELEMENT_TYPE, buffer)?[0] as u32).checked_sub(1)? as usize)?;
        // SAFETY: the buffer owns this list of sizes.
        let given = unsafe { self.ask_list::<u64>(BUFFER_DIMENSIONS, buffer) }?;
        let mut extents = [0; MAX_DIMENSIONS];
        extents.get_mut(..given.len())?.copy_from_slice(given);
        Some(Shape { dtype, dimensions: given.len(), extents })
    }

    pub fn with_program<T>(self, loaded: u64, read: impl FnOnce(&Program) -> Option<T>) -> Option<T> {
        let [handle, _] = self.ask(GET_EXECUTABLE, loaded)?;
        let result = read(&Program { api: self, loaded, handle });
        self.ask(EXECUTABLE_DESTROY, handle);
        result
    }
}

/// What a loaded executable runs.
pub struct Program {
    api: Api,
    loaded: u64,
    handle: u64,
}

#[derive(Clone, Copy)]
pub struct ProgramSizes {
    /// Of arguments whose memory the results take over.
    pub aliased_bytes: u64,
    pub temporary_bytes: u64,
}

impl Program {
    pub fn name(&self) -> Option<&[u8]> {
        // SAFETY: the executable owns this text.
        unsafe { self.api.ask_list(EXECUTABLE_NAME, self.handle) }
    }

    pub fn devices(&self) -> Option<&[u64]> {
        // SAFETY: the loaded executable owns this list of handles.
        unsafe { self.api.ask_list(LOADED_EXECUTABLE_DEVICES, self.loaded) }
    }

    pub fn results(&self) -> Option<usize> {
        Some(self.api.ask(EXECUTABLE_OUTPUTS, self.handle)?[0] as usize)
    }

    pub fn sizes(&self) -> Option<ProgramSizes> {
        let answer = self.api.ask_with::<64>(COMPILED_MEMORY_STATS, self.handle)?;
        Some(ProgramSizes { aliased_bytes: answer[6], temporary_bytes: answer[7] })
    }
}
