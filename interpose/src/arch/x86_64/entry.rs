//! The instructions by which a call gets from a program to Rust, and on to the real function.

use core::mem::transmute;

/// The top of the stack as `enter` leaves it.
#[repr(C)]
pub struct Registers {
    /// A word for the dispatcher's own use.
    pub scratch: usize,
    arguments: [u64; 6],
    /// What the stub has passed to tell its hook.
    pub tag: usize,
    pub(in crate::arch) frame_pointer: usize,
    pub return_address: usize,
}

impl Registers {
    pub const ZERO: Self = Self { scratch: 0, arguments: [0; 6], tag: 0, frame_pointer: 0, return_address: 0 };

    /// Of the integers and pointers that are passed in registers.
    pub fn argument(&self, index: usize) -> u64 {
        self.arguments.get(index).copied().unwrap_or(0)
    }

    /// The first words of the arguments of a function that returns an object through a hidden pointer, which is left out.
    /// Here that takes the first register.
    ///
    /// # Safety
    /// The function must have that many words of arguments.
    #[inline(always)]
    pub unsafe fn arguments_beside_result<const WORDS: usize>(&self) -> [u64; WORDS] {
        core::array::from_fn(|index| {
            // SAFETY: the caller's promise.
            let on_stack = || unsafe { *(self.stack_pointer() as *const u64).add(index + 1 - self.arguments.len()) };
            self.arguments.get(index + 1).copied().unwrap_or_else(on_stack)
        })
    }

    /// The caller's stack pointer, as it will be after the return.
    pub fn stack_pointer(&self) -> usize {
        core::ptr::from_ref(self).expose_provenance() + size_of::<Self>()
    }

    /// # Safety
    /// `function` must take these arguments, and no more than fit in registers.
    pub unsafe fn call(&self, function: usize) -> u64 {
        let [a, b, c, d, e, f] = self.arguments;
        // SAFETY: the caller's promise.
        unsafe { transmute::<usize, extern "C" fn(u64, u64, u64, u64, u64, u64) -> u64>(function)(a, b, c, d, e, f) }
    }
}

/// Defines a function that saves its registers and calls `$dispatch`, which takes `&mut Registers`, and gives an
/// `Outcome`. Floating-point arguments are not kept.
macro_rules! define_enter {
    ($(#[$attribute:meta])* $name:ident, $dispatch:path) => {
        $(#[$attribute])*
        #[unsafe(naked)]
        pub extern "C" fn $name() {
            core::arch::naked_asm!(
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
                "mov r11, rdx",
                "mov rdi, [rsp + 8]",
                "mov rsi, [rsp + 16]",
                "mov rdx, [rsp + 24]",
                "mov rcx, [rsp + 32]",
                "mov r8, [rsp + 40]",
                "mov r9, [rsp + 48]",
                "add rsp, 72",
                ".cfi_adjust_cfa_offset -72",
                "test r11, r11",
                "jnz 2f",
                "ret",
                "2:",
                "jmp r11",
                ".cfi_endproc",
                sym $dispatch,
            )
        }
    };
}

/// The body of a naked function that enters with the address of `$static` plus `$mark` as its tag.
macro_rules! stub {
    ($static:path, $mark:expr, $enter:path) => {
        core::arch::naked_asm!("lea r11, [rip + {} + {}]", "jmp {}", sym $static, const $mark, sym $enter)
    };
}

/// Defines `$count` stubs in one naked function, one for each element of the array `$static`.
macro_rules! define_numbered_stubs {
    ($name:ident, $count:expr, $static:path, $element:ty, $mark:expr, $enter:path) => {
        #[unsafe(naked)]
        extern "C" fn $name() {
            core::arch::naked_asm!(
                ".set .Lgpualloc_offset, {mark}",
                ".rept {count}",
                "lea r11, [rip + {array} + .Lgpualloc_offset]",
                // The assembler could choose a shorter jump for some of them.
                ".byte 0xe9",
                ".long {enter} - . - 4",
                ".set .Lgpualloc_offset, .Lgpualloc_offset + {size}",
                ".endr",
                mark = const $mark,
                count = const $count,
                size = const size_of::<$element>(),
                array = sym $static,
                enter = sym $enter,
            )
        }
    };
}

pub fn numbered_stub(stubs: extern "C" fn(), index: usize) -> usize {
    const STUB_BYTES: usize = 7 + 5;
    stubs as usize + index * STUB_BYTES
}

/// Exports `dlsym`. `$decide` takes the handle, the name and the return address, and gives an `Outcome`.
macro_rules! define_dlsym {
    ($decide:path) => {
        #[cfg_attr(not(test), unsafe(no_mangle))]
        #[cfg_attr(test, allow(dead_code))]
        #[unsafe(naked)]
        extern "C" fn dlsym() {
            core::arch::naked_asm!(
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
                "test rdx, rdx",
                "jnz 2f",
                "ret",
                "2:",
                "jmp rdx",
                ".cfi_endproc",
                sym $decide,
            )
        }
    };
}

pub(crate) use {define_dlsym, define_enter, define_numbered_stubs, stub};
