//! Codes of failure. Those that the simulated driver gives have the same numbers in the runtime.

use std::cell::Cell;
use std::ffi::c_char;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Error(u32);

impl Error {
    pub const INSUFFICIENT_DRIVER: Self = Self(35);
    pub const NO_CONTEXT: Self = Self(201);
    pub const CONTEXT_IS_DESTROYED: Self = Self(709);
    pub const NOT_SUPPORTED: Self = Self(801);
    pub const UPDATE_FAILED: Self = Self(910);
}

impl gpualloc_sim_machine::Code for Error {
    const INVALID_VALUE: Self = Self(1);
}

pub type Outcome<T = ()> = Result<T, Error>;
pub type Pointer<T> = gpualloc_sim_machine::Pointer<T, Error>;

thread_local! {
    static LAST: Cell<u32> = const { Cell::new(0) };
}

pub fn check(code: u32) -> Outcome {
    if code == 0 { Ok(()) } else { Err(Error(code)) }
}

pub fn record(outcome: Outcome) -> u32 {
    outcome.inspect_err(|error| LAST.set(error.0)).map_or_else(|error| error.0, |()| 0)
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetLastError() -> u32 {
    LAST.replace(0)
}

#[unsafe(no_mangle)]
extern "C" fn cudaPeekAtLastError() -> u32 {
    LAST.get()
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetErrorName(code: u32) -> *const c_char {
    let name = match code {
        0 => c"cudaSuccess",
        1 => c"cudaErrorInvalidValue",
        2 => c"cudaErrorMemoryAllocation",
        3 => c"cudaErrorInitializationError",
        35 => c"cudaErrorInsufficientDriver",
        100 => c"cudaErrorNoDevice",
        101 => c"cudaErrorInvalidDevice",
        400 => c"cudaErrorInvalidResourceHandle",
        801 => c"cudaErrorNotSupported",
        900 => c"cudaErrorStreamCaptureUnsupported",
        901 => c"cudaErrorStreamCaptureInvalidated",
        _ => c"cudaErrorUnknown",
    };
    name.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetErrorString(code: u32) -> *const c_char {
    let mut text = std::ptr::null();
    driver!(cuGetErrorString @ 6000 (code, &raw mut text)).map_or(c"unrecognized error code".as_ptr(), |()| text)
}
