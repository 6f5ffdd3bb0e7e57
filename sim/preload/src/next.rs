//! The way on to a function of the C library that this library stands in front of.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// The function of this name and type that the program would call without this library.
macro_rules! next {
    ($name:ident: $type:ty) => {{
        static ADDRESS: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
        let address = $crate::next::address(&ADDRESS, concat!(stringify!($name), "\0"));
        // SAFETY: the C library has a function of that name and type.
        unsafe { std::mem::transmute::<usize, $type>(address) }
    }};
}
pub(crate) use next;

/// `name` ends in a zero.
pub fn address(known: &AtomicUsize, name: &str) -> usize {
    if known.load(Relaxed) == 0 {
        // SAFETY: the name is a C string.
        known.store(unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr().cast()) } as usize, Relaxed);
    }
    known.load(Relaxed)
}
