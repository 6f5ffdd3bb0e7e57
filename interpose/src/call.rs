//! How a hooked call arrives, and how it goes on to the real function.
//!
//! Every hooked function takes at most six integers or pointers. All six registers are passed on, so the real function
//! gets the caller's arguments whatever its signature.

use core::arch::naked_asm;
use core::mem::transmute;

use crate::loader::Symbol;
use crate::lookup::forward;
use crate::{driver, thread};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Also handed out by `dlsym` and `cuGetProcAddress`. Of those that nest on a thread, the outermost counts.
    Driver,
    /// The same, but it acts at any depth.
    Resolver,
    /// Reached by its export alone.
    Library,
}

pub struct Hook {
    /// For the driver's functions, it finds the driver's own.
    pub symbol: Symbol,
    pub kind: Kind,
    pub handler: fn(&Call) -> Returned,
    /// Goes on to what the caller would have been linked to, which may be another interposer.
    pub export: extern "C" fn(),
    /// Goes on to the driver itself. That other interposer gets this one when it looks the function up.
    pub wrapper: extern "C" fn(),
}

/// The top of the stack as [`enter`] leaves it.
#[repr(C)]
pub struct Call {
    target: usize,
    arguments: [u64; 6],
    /// The address of a [`Hook`], plus 1 for its wrapper.
    tagged_hook: usize,
    pub frame_pointer: usize,
    pub return_address: usize,
}

/// The real function's result.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Returned(pub u64);

impl Returned {
    // The driver and the runtime agree on these.
    const NOT_INITIALIZED: Self = Self(3);

    pub fn succeeded(self) -> bool {
        self.0 as u32 == 0
    }

    pub fn out_of_memory(self) -> bool {
        self.0 as u32 == 2
    }
}

#[unsafe(naked)]
pub extern "C" fn enter() {
    naked_asm!(
        ".cfi_startproc",
        "sub rsp, 72",
        ".cfi_adjust_cfa_offset 72",
        "mov [rsp + 8], rdi",
        "mov [rsp + 16], rsi",
        "mov [rsp + 24], rdx",
        "mov [rsp + 32], rcx",
        "mov [rsp + 40], r8",
        "mov [rsp + 48], r9",
        "mov [rsp + 56], r11",
        "mov [rsp + 64], rbp",
        "mov qword ptr [rsp], 0",
        "mov rdi, rsp",
        "call {}",
        "add rsp, 72",
        ".cfi_adjust_cfa_offset -72",
        "ret",
        ".cfi_endproc",
        sym dispatch,
    )
}

extern "C" fn dispatch(call: &mut Call) -> Returned {
    // SAFETY: the stubs pass the address of a static hook.
    let hook = unsafe { &*((call.tagged_hook & !1) as *const Hook) };
    let target =
        if call.tagged_hook & 1 == 0 { forward::target(hook, call.return_address) } else { driver::own(&hook.symbol) };
    // Only a weak reference can lead here with nothing behind it.
    let Some(target) = target else { return Returned::NOT_INITIALIZED };
    call.target = target;
    if hook.kind != Kind::Driver {
        return (hook.handler)(call);
    }
    thread::with(|thread| {
        let nested = thread.in_driver.replace(true);
        let returned = if nested { call.forward() } else { (hook.handler)(call) };
        thread.in_driver.set(nested);
        returned
    })
}

/// The type of a size or a device pointer in one variant of a function.
pub trait Width: Copy + Into<u64> {
    /// The rest of the register is undefined.
    fn narrow(register: u64) -> u64 {
        register & (u64::MAX >> (64 - 8 * size_of::<Self>()))
    }
}

impl Width for u32 {}
impl Width for u64 {}

impl Call {
    /// For an event that did not come through [`enter`]. It has Python frames or none.
    pub const WITHOUT_CALLER: Self =
        Self { target: 0, arguments: [0; 6], tagged_hook: 0, frame_pointer: 0, return_address: 0 };

    #[inline]
    pub fn forward(&self) -> Returned {
        let [a, b, c, d, e, f] = self.arguments;
        // SAFETY: the caller meant to make this very call.
        unsafe {
            transmute::<usize, extern "C" fn(u64, u64, u64, u64, u64, u64) -> Returned>(self.target)(a, b, c, d, e, f)
        }
    }

    pub fn target(&self) -> usize {
        self.target
    }

    #[inline]
    pub fn argument<W: Width>(&self, index: usize) -> u64 {
        W::narrow(self.arguments.get(index).copied().unwrap_or(0))
    }

    /// What an argument points to, or None for a null pointer.
    ///
    /// # Safety
    /// The real function must have used it as a `T`, or be about to.
    #[inline]
    pub unsafe fn pointee<T>(&self, index: usize) -> Option<T> {
        let pointer = self.argument::<u64>(index) as *const T;
        // SAFETY: the caller's promise.
        (!pointer.is_null()).then(|| unsafe { pointer.read_unaligned() })
    }

    /// The caller's stack pointer, as it will be after the return.
    pub fn stack_pointer(&self) -> usize {
        (self as *const Self).wrapping_add(1) as usize
    }
}
