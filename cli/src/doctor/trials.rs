//! One allocation of each kind and by each route. A trial allocates, calls `held`, and frees.

use std::ffi::{CStr, c_void};
use std::mem::{transmute, zeroed};
use std::ptr::null_mut;

use cudarc::driver::sys::*;
use libloading::os::unix::Library;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub enum Refusal {
    /// This machine cannot do it, with or without the tracker.
    Unavailable(String),
    Error(String),
}

/// The runtime numbers these errors as the driver does.
pub fn check(code: u32) -> Result<(), Refusal> {
    match code {
        0 => Ok(()),
        2 => Err(Refusal::Unavailable("there is no room for it".into())),
        35 => Err(Refusal::Unavailable("the runtime is newer than the driver".into())),
        46 => Err(Refusal::Unavailable("another process has the GPU to itself".into())),
        801 => Err(Refusal::Unavailable("the GPU does not support it".into())),
        _ => Err(Refusal::Error(format!("CUDA gave error {code}"))),
    }
}

type Outcome = Result<(), Refusal>;
type Held<'a> = &'a dyn Fn();

pub struct Trial {
    pub memory: &'static str,
    pub route: &'static str,
    pub layer: &'static str,
    pub bytes: usize,
    /// The first version of CUDA that has all that it calls.
    pub since: i32,
    pub run: fn(usize, Held) -> Outcome,
}

const LARGE: usize = 64 << 20;
/// For the trials that take host memory.
const SMALL: usize = 4 << 20;
/// A multiple of any pitch, so that rows need no padding.
const ROW_BYTES: usize = 16 << 10;

#[rustfmt::skip]
pub const ALL: &[Trial] = &[
    Trial { memory: "plain", route: "dlsym", layer: "driver", bytes: LARGE, since: 0, run: plain },
    Trial { memory: "plain", route: "link", layer: "driver", bytes: LARGE, since: 0, run: linked },
    Trial { memory: "plain", route: "cuGetProcAddress", layer: "driver", bytes: LARGE, since: 12000, run: resolved },
    Trial { memory: "plain", route: "cudaMalloc", layer: "driver", bytes: LARGE, since: 0, run: runtime },
    Trial { memory: "pitched", route: "dlsym", layer: "driver", bytes: LARGE, since: 0, run: pitched },
    Trial { memory: "async", route: "dlsym", layer: "driver", bytes: LARGE, since: 11020, run: pooled },
    Trial { memory: "async", route: "cuGetProcAddress", layer: "driver", bytes: LARGE, since: 12000, run: per_thread },
    Trial { memory: "virtual", route: "dlsym", layer: "driver", bytes: LARGE, since: 10020, run: mapped },
    Trial { memory: "array", route: "dlsym", layer: "driver", bytes: LARGE, since: 0, run: array },
    Trial { memory: "managed", route: "dlsym", layer: "managed", bytes: SMALL, since: 0, run: managed },
    Trial { memory: "pinned", route: "dlsym", layer: "pinned", bytes: SMALL, since: 0, run: pinned },
    Trial { memory: "registered", route: "dlsym", layer: "pinned", bytes: SMALL, since: 0, run: registered },
    Trial { memory: "captured", route: "dlsym", layer: "graph", bytes: LARGE, since: 11040, run: captured },
    Trial { memory: "freed by reset", route: "dlsym", layer: "driver", bytes: LARGE, since: 11000, run: reset },
];

/// Makes each call in turn, up to the first that fails.
macro_rules! calls {
    ($($call:expr),* $(,)?) => {
        Outcome::Ok(())$(.and_then(|()| {
            // SAFETY: the arguments are as cuda.h asks, pointers are to live values, and handles are the driver's own.
            let code = unsafe { $call };
            check(code as u32)
        }))*
    };
}

fn plain(bytes: usize, held: Held) -> Outcome {
    let mut address = 0;
    calls!(cuMemAlloc_v2(&mut address, bytes))?;
    held();
    calls!(cuMemFree_v2(address))
}

fn linked(bytes: usize, held: Held) -> Outcome {
    by_name(&Library::this(), ["cuMemAlloc_v2", "cuMemFree_v2"], bytes, held)
}

fn runtime(bytes: usize, held: Held) -> Outcome {
    // SAFETY: the runtime's constructors are safe to run.
    let open = |name| unsafe { Library::new(name) }.ok();
    let found = ["libcudart.so.13", "libcudart.so.12", "libcudart.so.11.0"].into_iter().find_map(open);
    let library = found.ok_or(Refusal::Unavailable("no libcudart is in the loader's path".into()))?;
    by_name(Box::leak(Box::new(library)), ["cudaMalloc", "cudaFree"], bytes, held)
}

fn by_name(library: &Library, names: [&str; 2], bytes: usize, held: Held) -> Outcome {
    // SAFETY: only the address is taken.
    let [allocate, free] = names.map(|name| unsafe { library.get::<*mut c_void>(name.as_bytes()) });
    let missing = |error: libloading::Error| Refusal::Error(error.to_string());
    through([*allocate.map_err(missing)?, *free.map_err(missing)?], bytes, held)
}

fn resolved(bytes: usize, held: Held) -> Outcome {
    through([resolve(c"cuMemAlloc", 0)?, resolve(c"cuMemFree", 0)?], bytes, held)
}

fn per_thread(bytes: usize, held: Held) -> Outcome {
    let flags = CUdriverProcAddress_flags::CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM as u64;
    through([resolve(c"cuMemAllocAsync", flags)?, resolve(c"cuMemFreeAsync", flags)?], bytes, held)?;
    calls!(cuCtxSynchronize())
}

fn resolve(name: &CStr, flags: u64) -> Result<*mut c_void, Refusal> {
    let mut function = null_mut();
    calls!(cuGetProcAddress_v2(name.as_ptr(), &mut function, 12000, flags, null_mut()))?;
    if function.is_null() { Err(Refusal::Error(format!("the driver has no {name:?}"))) } else { Ok(function) }
}

/// The last argument of each is the null stream, which a function that takes none never looks at.
fn through([allocate, free]: [*mut c_void; 2], bytes: usize, held: Held) -> Outcome {
    type Allocate = extern "C" fn(*mut u64, usize, CUstream) -> u32;
    type Free = extern "C" fn(u64, CUstream) -> u32;
    let mut address = 0;
    calls!(transmute::<*mut c_void, Allocate>(allocate)(&mut address, bytes, null_mut()))?;
    held();
    calls!(transmute::<*mut c_void, Free>(free)(address, null_mut()))
}

fn pitched(bytes: usize, held: Held) -> Outcome {
    let (mut address, mut pitch) = (0, 0);
    calls!(cuMemAllocPitch_v2(&mut address, &mut pitch, ROW_BYTES - 4, bytes / ROW_BYTES, 4))?;
    held();
    calls!(cuMemFree_v2(address))
}

fn pooled(bytes: usize, held: Held) -> Outcome {
    let mut address = 0;
    calls!(cuMemAllocAsync(&mut address, bytes, null_mut()))?;
    held();
    calls!(cuMemFreeAsync(address, null_mut()), cuCtxSynchronize())
}

/// The handle goes first, so the mapping alone holds the memory.
fn mapped(bytes: usize, held: Held) -> Outcome {
    let (mut handle, mut address) = (0, 0);
    let properties = CUmemAllocationProp {
        type_: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
        // SAFETY: zeros ask for nothing special.
        ..unsafe { zeroed() }
    };
    let location = CUmemLocation { type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: 0 };
    calls!(
        cuMemCreate(&mut handle, bytes, &CUmemAllocationProp { location, ..properties }, 0),
        cuMemAddressReserve(&mut address, bytes, 0, 0, 0),
        cuMemMap(address, bytes, 0, handle, 0),
        cuMemRelease(handle),
    )?;
    held();
    calls!(cuMemUnmap(address, bytes), cuMemAddressFree(address, bytes))
}

fn array(bytes: usize, held: Held) -> Outcome {
    let mut handle = null_mut();
    let shape = CUDA_ARRAY_DESCRIPTOR {
        Width: ROW_BYTES / 4,
        Height: bytes / ROW_BYTES,
        Format: CUarray_format::CU_AD_FORMAT_FLOAT,
        NumChannels: 1,
    };
    calls!(cuArrayCreate_v2(&mut handle, &shape))?;
    held();
    calls!(cuArrayDestroy(handle))
}

fn managed(bytes: usize, held: Held) -> Outcome {
    let mut address = 0;
    calls!(cuMemAllocManaged(&mut address, bytes, CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL as u32))?;
    held();
    calls!(cuMemFree_v2(address))
}

fn pinned(bytes: usize, held: Held) -> Outcome {
    let mut pointer = null_mut();
    calls!(cuMemHostAlloc(&mut pointer, bytes, 0))?;
    held();
    calls!(cuMemFreeHost(pointer))
}

fn registered(bytes: usize, held: Held) -> Outcome {
    let mut pages = memmap2::MmapMut::map_anon(bytes).map_err(|error| Refusal::Unavailable(error.to_string()))?;
    calls!(cuMemHostRegister_v2(pages.as_mut_ptr().cast(), bytes, 0))?;
    held();
    calls!(cuMemHostUnregister(pages.as_mut_ptr().cast()))
}

/// The capture ends well only if the tracker has not disturbed it.
fn captured(bytes: usize, held: Held) -> Outcome {
    let (mut stream, mut graph, mut executable, mut address) = (null_mut(), null_mut(), null_mut(), 0);
    calls!(
        cuStreamCreate(&mut stream, CUstream_flags::CU_STREAM_NON_BLOCKING as u32),
        cuStreamBeginCapture_v2(stream, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL),
    )?;
    let allocated = calls!(cuMemAllocAsync(&mut address, bytes, stream));
    let ended = calls!(cuStreamEndCapture(stream, &mut graph));
    allocated.and(ended)?;
    calls!(
        cuGraphInstantiateWithFlags(&mut executable, graph, 0),
        cuGraphLaunch(executable, stream),
        cuStreamSynchronize(stream),
    )?;
    held();
    calls!(cuMemFree_v2(address), cuGraphExecDestroy(executable), cuGraphDestroy(graph), cuStreamDestroy_v2(stream))
}

fn reset(bytes: usize, held: Held) -> Outcome {
    calls!(cuMemAlloc_v2(&mut 0, bytes))?;
    held();
    calls!(cuDevicePrimaryCtxReset_v2(0))
}
