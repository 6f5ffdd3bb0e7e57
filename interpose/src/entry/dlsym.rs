//! `dlsym`. Its answer depends on who calls it, so the real one is reached by a jump, with the caller's return address.

use core::arch::naked_asm;
use core::ffi::{CStr, c_char, c_void};
use core::mem::transmute;

use once_cell::race::OnceNonZeroUsize;

use super::forward;
use crate::call::{Hook, Kind};
use crate::frameworks::jax;
use crate::loader::{self, Module};
use crate::{driver, table, thread};

type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;

/// Returned in two registers: where to jump, or 0 to return `answer`.
#[repr(C)]
struct Decision {
    jump: usize,
    answer: usize,
}

#[cfg_attr(not(test), unsafe(no_mangle))]
#[cfg_attr(test, allow(dead_code))]
#[unsafe(naked)]
unsafe extern "C" fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    naked_asm!(
        ".cfi_startproc",
        "mov rdx, [rsp]",
        "sub rsp, 24",
        ".cfi_adjust_cfa_offset 24",
        "mov [rsp], rdi",
        "mov [rsp + 8], rsi",
        "call {}",
        "mov rdi, [rsp]",
        "mov rsi, [rsp + 8]",
        "add rsp, 24",
        ".cfi_adjust_cfa_offset -24",
        "test rax, rax",
        "jz 2f",
        "jmp rax",
        "2:",
        "mov rax, rdx",
        "ret",
        ".cfi_endproc",
        sym decide,
    )
}

/// Allocators and sanitizers call this before libc is ready, so an ordinary name must touch nothing.
unsafe extern "C" fn decide(handle: *mut c_void, name: *const c_char, caller: usize) -> Decision {
    static REAL: OnceNonZeroUsize = OnceNonZeroUsize::new();
    // SAFETY: both arguments are strings.
    let find_real = || unsafe { libc::dlvsym(libc::RTLD_NEXT, c"dlsym".as_ptr(), c"GLIBC_2.2.5".as_ptr()) };
    let Ok(real) = REAL.get_or_try_init(|| (find_real() as usize).try_into()) else {
        return Decision { jump: 0, answer: 0 };
    };
    // SAFETY: that is dlsym, and its caller gave it a string. A first byte that is not zero has a second.
    let answer = unsafe {
        let watched = !name.is_null() && *name != 0 && matches!(&*name.cast::<[u8; 2]>(), b"cu" | b"_Z" | b"Ge");
        let lookup =
            || Lookup { real: transmute::<usize, Dlsym>(real.get()), handle, name: CStr::from_ptr(name), caller };
        if watched && handle != libc::RTLD_NEXT { thread::keeping_errno(|| lookup().answer()) } else { None }
    };
    answer.map_or(Decision { jump: real.get(), answer: 0 }, |answer| Decision { jump: 0, answer })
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
            if super::has_variant_of(name) && self.on(self.handle).is_some_and(driver::contains) {
                super::note_unknown(name);
            }
            return None;
        };
        let found = self.on(self.handle)?;
        if found == hook.export as usize {
            return Some(self.honestly(hook));
        }
        let is_drivers = hook.kind != Kind::Library && driver::search(&hook.symbol) == Some(found);
        (is_drivers && !driver::contains(self.caller)).then_some(hook.wrapper as usize)
    }

    /// The lookup has landed on an export of ours, which must not pass for CUDA where there is none. The last loader
    /// call here succeeds or fails as the whole does, so that `dlerror` agrees.
    fn honestly(&self, hook: &Hook) -> usize {
        let in_callers_scope = || {
            let caller = loader::containing(self.caller).filter(|_| self.handle == libc::RTLD_DEFAULT)?;
            let defines = |module: &Module| module.address_of(hook.symbol.name).filter(|_| !module.is_ours());
            loader::find(|_| Some(forward::among_dependencies(caller, defines)))?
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
