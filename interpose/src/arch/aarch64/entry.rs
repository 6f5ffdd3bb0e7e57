//! The instructions by which a call gets from a program to Rust, and on to the real function.
//!
//! Where branch targets are checked, each entry must begin with `bti c`, and a function may be jumped to only through
//! x16 or x17. Processors without that check take `bti` for a no-op.

/// The top of the stack as `enter` leaves it.
#[repr(C)]
pub struct Registers {
    pub(in crate::arch) frame_pointer: usize,
    pub return_address: usize,
    arguments: [u64; 8],
    /// x8, which has the hidden pointer through which an object is returned.
    result: u64,
    /// What the stub has passed to tell its hook.
    pub tag: usize,
    /// A word for the dispatcher's own use.
    pub scratch: usize,
    _alignment: usize,
}

impl Registers {
    pub const ZERO: Self =
        Self { frame_pointer: 0, return_address: 0, arguments: [0; 8], result: 0, tag: 0, scratch: 0, _alignment: 0 };

    /// Of the integers and pointers that are passed in registers.
    pub fn argument(&self, index: usize) -> u64 {
        self.arguments.get(index).copied().unwrap_or(0)
    }

    /// The first words of the arguments of a function that returns an object through a hidden pointer, which is left out.
    ///
    /// # Safety
    /// The function must have that many words of arguments.
    #[inline(always)]
    pub unsafe fn arguments_beside_result<const WORDS: usize>(&self) -> [u64; WORDS] {
        const { assert!(WORDS <= 8) };
        core::array::from_fn(|index| self.argument(index))
    }

    /// The caller's stack pointer, as it will be after the return.
    pub fn stack_pointer(&self) -> usize {
        core::ptr::from_ref(self).expose_provenance() + size_of::<Self>()
    }

    /// # Safety
    /// `function` must take these arguments, and no more than fit in registers.
    pub unsafe fn call(&self, function: usize) -> u64 {
        /// Rust has no way to set x8. It ends with a jump, so an exception finds no frame of it.
        #[unsafe(naked)]
        unsafe extern "C" fn load_and_jump(registers: &Registers, function: usize) -> u64 {
            core::arch::naked_asm!(
                "mov x16, x1",
                "ldr x8, [x0, 80]",
                "ldp x6, x7, [x0, 64]",
                "ldp x4, x5, [x0, 48]",
                "ldp x2, x3, [x0, 32]",
                "ldp x0, x1, [x0, 16]",
                "br x16",
            )
        }
        // SAFETY: the caller's promise.
        unsafe { load_and_jump(self, function) }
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
                "bti c",
                "stp x29, x30, [sp, -112]!",
                ".cfi_def_cfa_offset 112",
                ".cfi_offset x29, -112",
                ".cfi_offset x30, -104",
                "mov x29, sp",
                "stp x0, x1, [sp, 16]",
                "stp x2, x3, [sp, 32]",
                "stp x4, x5, [sp, 48]",
                "stp x6, x7, [sp, 64]",
                "stp x8, x9, [sp, 80]",
                "stp xzr, xzr, [sp, 96]",
                "mov x0, sp",
                "bl {}",
                "mov x16, x1",
                "cbz x16, 2f",
                "ldp x0, x1, [sp, 16]",
                "ldp x2, x3, [sp, 32]",
                "ldp x4, x5, [sp, 48]",
                "ldp x6, x7, [sp, 64]",
                "ldr x8, [sp, 80]",
                "2:",
                "ldp x29, x30, [sp], 112",
                ".cfi_def_cfa_offset 0",
                ".cfi_restore x29",
                ".cfi_restore x30",
                "cbnz x16, 3f",
                "ret",
                "3:",
                "br x16",
                ".cfi_endproc",
                sym $dispatch,
            )
        }
    };
}

/// The body of a naked function that enters with the address of `$static` plus `$mark` as its tag.
macro_rules! stub {
    ($static:path, $mark:expr, $enter:path) => {
        core::arch::naked_asm!(
            "bti c",
            "adrp x9, {0} + {1}",
            "add x9, x9, :lo12:{0} + {1}",
            "b {2}",
            sym $static,
            const $mark,
            sym $enter,
        )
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
                "bti c",
                "adrp x9, {array} + .Lgpualloc_offset",
                "add x9, x9, :lo12:{array} + .Lgpualloc_offset",
                "b {enter}",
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
    const STUB_BYTES: usize = 4 * 4;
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
                "bti c",
                "stp x29, x30, [sp, -32]!",
                ".cfi_def_cfa_offset 32",
                ".cfi_offset x29, -32",
                ".cfi_offset x30, -24",
                "mov x29, sp",
                "stp x0, x1, [sp, 16]",
                "mov x2, x30",
                "bl {}",
                "mov x16, x1",
                "cbz x16, 2f",
                "ldp x0, x1, [sp, 16]",
                "2:",
                "ldp x29, x30, [sp], 32",
                ".cfi_def_cfa_offset 0",
                ".cfi_restore x29",
                ".cfi_restore x30",
                "cbnz x16, 3f",
                "ret",
                "3:",
                "br x16",
                ".cfi_endproc",
                sym $decide,
            )
        }
    };
}

pub(crate) use {define_dlsym, define_enter, define_numbered_stubs, stub};
