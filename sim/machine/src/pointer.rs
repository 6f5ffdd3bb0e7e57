//! The pointers that callers pass to the simulated libraries.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::{ptr, slice};

/// A library's codes of failure.
pub trait Code {
    const INVALID_VALUE: Self;
}

/// An argument that NVIDIA's headers require to be null or valid for the call. Null gives `E::INVALID_VALUE`.
#[repr(transparent)]
pub struct Pointer<T, E>(*mut T, PhantomData<E>);

impl<T, E: Code> Pointer<T, E> {
    pub fn address(&self) -> usize {
        self.0 as usize
    }

    pub fn cast<U>(self) -> Pointer<U, E> {
        Pointer(self.0.cast(), PhantomData)
    }

    /// A field of the structure that this points to.
    pub fn field<U>(&self, offset: usize) -> Pointer<U, E> {
        Pointer(if self.0.is_null() { ptr::null_mut() } else { self.0.wrapping_byte_add(offset).cast() }, PhantomData)
    }

    pub fn check(&self) -> Result<(), E> {
        if self.0.is_null() { Err(E::INVALID_VALUE) } else { Ok(()) }
    }

    pub fn get(&self) -> Result<T, E> {
        // SAFETY: the pointer is the caller's, and not null.
        self.check().map(|()| unsafe { ptr::read_unaligned(self.0) })
    }

    pub fn put(&self, value: T) -> Result<(), E> {
        // SAFETY: the pointer is the caller's, and not null.
        self.check().map(|()| unsafe { ptr::write_unaligned(self.0, value) })
    }

    /// For an output that the caller may leave out.
    pub fn offer(&self, value: T) {
        let _ = self.put(value);
    }

    /// Makes the value only if there is somewhere to put it.
    pub fn fill(&self, make: impl FnOnce() -> Result<T, E>) -> Result<(), E> {
        self.check()?;
        self.put(make()?)
    }

    pub fn items(&mut self, count: usize) -> Result<&mut [T], E> {
        // SAFETY: the caller said how many items there are.
        self.check().map(|()| unsafe { slice::from_raw_parts_mut(self.0, count) })
    }

    pub fn item(&mut self) -> Result<&mut T, E> {
        Ok(&mut self.items(1)?[0])
    }
}

impl<E: Code> Pointer<u8, E> {
    pub fn text(&self) -> Result<&str, E> {
        self.check()?;
        // SAFETY: the caller passed a C string.
        unsafe { CStr::from_ptr(self.0.cast()) }.to_str().map_err(|_| E::INVALID_VALUE)
    }

    /// Writes a C string, cut to fit.
    pub fn put_text(mut self, room: usize, text: &[u8]) -> Result<(), E> {
        let length = text.len().min(room.checked_sub(1).ok_or(E::INVALID_VALUE)?);
        self.items(length + 1)?.copy_from_slice(&[&text[..length], b"\0"].concat());
        Ok(())
    }
}
