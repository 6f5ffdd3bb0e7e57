//! The types that many calls share.

use std::ffi::CStr;

macro_rules! errors {
    ($($variant:ident = $code:literal, $name:literal, $text:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Error { $($variant = $code),* }

        /// The name and the description of a code.
        pub fn describe(code: u32) -> Option<[&'static CStr; 2]> {
            match code {
                0 => Some([c"CUDA_SUCCESS", c"no error"]),
                $($code => Some([$name, $text]),)*
                _ => None,
            }
        }
    };
}

errors! {
    InvalidValue = 1, c"CUDA_ERROR_INVALID_VALUE", c"invalid argument";
    OutOfMemory = 2, c"CUDA_ERROR_OUT_OF_MEMORY", c"out of memory";
    NotInitialized = 3, c"CUDA_ERROR_NOT_INITIALIZED", c"initialization error";
    Deinitialized = 4, c"CUDA_ERROR_DEINITIALIZED", c"driver shutting down";
    NoDevice = 100, c"CUDA_ERROR_NO_DEVICE", c"no CUDA-capable device is detected";
    InvalidDevice = 101, c"CUDA_ERROR_INVALID_DEVICE", c"invalid device ordinal";
    InvalidContext = 201, c"CUDA_ERROR_INVALID_CONTEXT", c"invalid device context";
    InvalidHandle = 400, c"CUDA_ERROR_INVALID_HANDLE", c"invalid resource handle";
    IllegalState = 401, c"CUDA_ERROR_ILLEGAL_STATE", c"the operation cannot be performed in the present state";
    NotFound = 500, c"CUDA_ERROR_NOT_FOUND", c"named symbol not found";
    ContextIsDestroyed = 709, c"CUDA_ERROR_CONTEXT_IS_DESTROYED", c"context is destroyed";
    AlreadyRegistered = 712, c"CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED", c"the memory is already registered";
    NotRegistered = 713, c"CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED", c"the memory is not registered";
    NotSupported = 801, c"CUDA_ERROR_NOT_SUPPORTED", c"operation not supported on a simulated GPU";
    CaptureUnsupported = 900, c"CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED", c"not permitted while a stream is capturing";
    CaptureInvalidated = 901, c"CUDA_ERROR_STREAM_CAPTURE_INVALIDATED", c"an earlier error ended the capture";
    CaptureUnmatched = 903, c"CUDA_ERROR_STREAM_CAPTURE_UNMATCHED", c"the capture began on another stream";
    CaptureImplicit = 906, c"CUDA_ERROR_STREAM_CAPTURE_IMPLICIT", c"the legacy stream would depend on a capture";
    CaptureWrongThread = 908, c"CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD", c"the capture began on another thread";
}

impl gpualloc_sim_machine::Code for Error {
    const INVALID_VALUE: Self = Self::InvalidValue;
}

pub type Outcome<T = ()> = Result<T, Error>;
pub type Pointer<T> = gpualloc_sim_machine::Pointer<T, Error>;

pub fn require(condition: bool) -> Outcome {
    if condition { Ok(()) } else { Err(Error::InvalidValue) }
}

pub struct Entry {
    pub name: &'static str,
    pub version: i32,
    pub address: *const (),
}

pub const fn is_per_thread(name: &str) -> bool {
    matches!(name.as_bytes(), [.., b'_', b'p', b't', b's', b'z'] | [.., b'_', b'p', b't', b'd', b's'])
}

#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Location {
    pub kind: u32,
    pub id: i32,
}

impl Location {
    pub fn device(ordinal: i32) -> Self {
        Self { kind: 1, id: ordinal }
    }

    /// `None` for the host.
    pub fn ordinal(self) -> Outcome<Option<i32>> {
        match self.kind {
            1 => Ok(Some(self.id)),
            2..=4 => Ok(None),
            // A locality domain: the other bytes number the domain.
            6 => Ok(Some(self.id & 0xff)),
            _ => Err(Error::InvalidValue),
        }
    }
}

/// How `CUmemAllocationProp` and `CUmemPoolProps` both begin.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Properties {
    pub allocation_type: u32,
    pub handle_types: u32,
    pub location: Location,
}

impl Properties {
    pub const PINNED: u32 = 1;
    pub const MANAGED: u32 = 2;
}
