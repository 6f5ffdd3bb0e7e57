//! Return codes and the caller's buffers.

use std::ffi::c_char;

#[derive(Clone, Copy)]
pub enum Error {
    Uninitialized = 1,
    InvalidArgument = 2,
    NotSupported = 3,
    NoPermission = 4,
    NotFound = 6,
    InsufficientSize = 7,
    DriverNotLoaded = 9,
    FunctionNotFound = 13,
    GpuIsLost = 15,
    VersionMismatch = 25,
}

pub type Outcome<T = ()> = Result<T, Error>;

#[unsafe(no_mangle)]
extern "C" fn nvmlErrorString(code: u32) -> *const c_char {
    let text = match code {
        0 => c"Success",
        1 => c"Uninitialized",
        2 => c"Invalid Argument",
        3 => c"Not Supported",
        4 => c"Insufficient Permissions",
        6 => c"Not Found",
        7 => c"Insufficient Size",
        9 => c"Driver Not Loaded",
        13 => c"Function Not Found",
        15 => c"GPU is lost",
        25 => c"Argument Version Mismatch",
        _ => c"Unknown Error",
    };
    text.as_ptr()
}

pub type Pointer<T> = gpualloc_sim_machine::Pointer<T, Error>;

impl gpualloc_sim_machine::Code for Error {
    const INVALID_VALUE: Self = Self::InvalidArgument;
}

pub fn put_text(buffer: Pointer<u8>, room: u32, text: impl AsRef<[u8]>) -> Outcome {
    if text.as_ref().len() >= room as usize {
        return Err(Error::InsufficientSize);
    }
    buffer.put_text(room as usize, text.as_ref())
}
