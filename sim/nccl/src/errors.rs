//! Codes of failure, and their words.

use std::ffi::{CStr, c_char};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    OutOfMemory = 1,
    NoFolder = 2,
    InvalidArgument = 4,
    NotSimulated = 5,
    PeerEnded = 6,
}

impl gpualloc_sim_machine::Code for Error {
    const INVALID_VALUE: Self = Self::InvalidArgument;
}

pub type Outcome<T = ()> = Result<T, Error>;
pub type Pointer<T> = gpualloc_sim_machine::Pointer<T, Error>;

static LAST: AtomicU32 = AtomicU32::new(0);

pub fn record(outcome: Outcome) -> u32 {
    outcome.inspect_err(|&error| LAST.store(error as u32, Relaxed)).map_or_else(|error| error as u32, |()| 0)
}

fn describe(code: u32) -> &'static CStr {
    match code {
        0 => c"no error",
        1 => c"CUDA error: out of memory",
        2 => c"the simulated NCCL cannot write to its machine's folder",
        4 => c"invalid argument",
        5 => c"this use of NCCL is not simulated",
        6 => c"another rank has ended, or the communicator was aborted",
        _ => c"unknown result code",
    }
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetErrorString(code: u32) -> *const c_char {
    describe(code).as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetLastError() -> *const c_char {
    describe(LAST.load(Relaxed)).as_ptr()
}
