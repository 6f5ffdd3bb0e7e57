//! Return codes and the caller's buffers.

use std::ffi::{CStr, c_char};
use std::{ptr, slice};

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

/// A pointer that the caller passed, which nvml.h requires to be null or valid for the call.
#[repr(transparent)]
pub struct Pointer<T>(*mut T);

impl<T> Pointer<T> {
    pub fn put(&self, value: T) -> Outcome {
        if self.0.is_null() {
            return Err(Error::InvalidArgument);
        }
        // SAFETY: the pointer is the caller's, and not null.
        unsafe { ptr::write_unaligned(self.0, value) };
        Ok(())
    }

    pub fn items(&mut self, count: usize) -> Outcome<&mut [T]> {
        if self.0.is_null() {
            return Err(Error::InvalidArgument);
        }
        // SAFETY: the caller said how many items there are.
        Ok(unsafe { slice::from_raw_parts_mut(self.0, count) })
    }

    pub fn item(&mut self) -> Outcome<&mut T> {
        Ok(&mut self.items(1)?[0])
    }
}

impl Pointer<u8> {
    pub fn put_text(mut self, room: u32, text: impl AsRef<[u8]>) -> Outcome {
        let text = [text.as_ref(), b"\0"].concat();
        self.items(room as usize)?.get_mut(..text.len()).ok_or(Error::InsufficientSize)?.copy_from_slice(&text);
        Ok(())
    }

    pub fn text(&self) -> Outcome<&str> {
        if self.0.is_null() {
            return Err(Error::InvalidArgument);
        }
        // SAFETY: the caller passed a C string.
        unsafe { CStr::from_ptr(self.0.cast()) }.to_str().map_err(|_| Error::InvalidArgument)
    }
}
