//! `dlsym`. Its answer depends on who calls it, so the real one is reached by a jump, with the caller's return address.

use core::ffi::{CStr, c_char, c_void};
use core::mem::transmute;

use once_cell::race::OnceNonZeroUsize;

use super::hook::Hook;
use super::{table, variants};
use crate::arch::{FIRST_GLIBC_VERSION, Outcome, define_dlsym};
use crate::frameworks::jax;
use crate::{driver, errno, loader};

type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;

define_dlsym!(decide);

/// Allocators and sanitizers call this before libc is ready, so an ordinary name must touch nothing.
unsafe extern "C" fn decide(handle: *mut c_void, name: *const c_char, caller: usize) -> Outcome {
    static REAL: OnceNonZeroUsize = OnceNonZeroUsize::new();
    // SAFETY: both arguments are strings.
    let find_real = || unsafe { libc::dlvsym(libc::RTLD_NEXT, c"dlsym".as_ptr(), FIRST_GLIBC_VERSION.as_ptr()) };
    let Ok(real) = REAL.get_or_try_init(|| (find_real() as usize).try_into()) else {
        return Outcome { value: 0, jump: 0 };
    };
    // SAFETY: that is dlsym, and its caller gave it a string. A first byte that is not zero has a second.
    let answer = unsafe {
        let watched = !name.is_null() && *name != 0 && matches!(&*name.cast::<[u8; 2]>(), b"cu" | b"_Z" | b"Ge");
        let lookup =
            || Lookup { real: transmute::<usize, Dlsym>(real.get()), handle, name: CStr::from_ptr(name), caller };
        if watched && handle != libc::RTLD_NEXT { errno::keeping(|| lookup().answer()) } else { None }
    };
    answer.map_or(Outcome { value: 0, jump: real.get() }, |answer| Outcome { value: answer as u64, jump: 0 })
}

struct Lookup<'a> {
    real: Dlsym,
    handle: *mut c_void,
    name: &'a CStr,
    caller: usize,
}

impl Lookup<'_> {
    /// None leaves it to the real function.
    fn answer(&self) -> Option<usize> {
        let name = self.name.to_bytes();
        if name == jax::ENTRY_POINT {
            return jax::wrap_entry_point(self.on(self.handle)?);
        }
        let Some(hook) = table::find(name) else {
            if variants::of(name).next().is_some() && self.on(self.handle).and_then(driver::containing).is_some() {
                variants::note_unknown(name);
            }
            return None;
        };
        let found = self.on(self.handle)?;
        if found == hook.export as usize {
            return Some(self.honestly(hook));
        }
        let copy =
            driver::containing(found).filter(|_| hook.is_drivers() && driver::containing(self.caller).is_none())?;
        variants::stand_in(hook, &copy, found)
    }

    /// The lookup has landed on an export of ours, which must not pass for CUDA where there is none. The last loader
    /// call here succeeds or fails as the whole does, so that `dlerror` agrees.
    fn honestly(&self, hook: &Hook) -> usize {
        let in_callers_scope = || {
            let caller = loader::containing(self.caller).filter(|_| self.handle == libc::RTLD_DEFAULT)?;
            loader::find_in_scope(&caller.library, |library| {
                library.address_of(hook.symbol.name).filter(|_| !library.is_ours())
            })
        };
        if self.on(libc::RTLD_NEXT).or_else(in_callers_scope).is_some() {
            return self.on(self.handle).unwrap_or(0);
        }
        // Old loaders set no error for RTLD_NEXT, so it is made to fail on a handle.
        // SAFETY: libc is loaded for good, so its handle needs no closing.
        let libc = unsafe { libc::dlopen(c"libc.so.6".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        self.on(if libc.is_null() { libc::RTLD_NEXT } else { libc }).unwrap_or(0)
    }

    fn on(&self, handle: *mut c_void) -> Option<usize> {
        // SAFETY: the handle is the caller's or a valid one.
        Some(unsafe { (self.real)(handle, self.name.as_ptr()) } as usize).filter(|&address| address != 0)
    }
}
