//! The bodies of naked functions that call `$before`, and then jump to the function that it gives.
//!
//! - `replace_third_argument` is for a function of four words. `$before` gets the last two, and also gives a new third.
//! - `show_first_argument` is for one that returns an object through a hidden pointer. `$before` gets its first word.

#[cfg(target_arch = "x86_64")]
macro_rules! replace_third_argument {
    ($before:path) => {
        std::arch::naked_asm!(
            "push rdi; push rsi; push rcx",
            "mov rdi, rdx",
            "movzx esi, cx",
            "call {}",
            "pop rcx; pop rsi; pop rdi",
            // The result is the function in rax, and the argument in rdx, where it was.
            "jmp rax",
            sym $before,
        )
    };
}

#[cfg(target_arch = "x86_64")]
macro_rules! show_first_argument {
    ($before:path) => {
        std::arch::naked_asm!(
            // One more than the arguments, to align the stack.
            "push rdi; push rsi; push rdx; push rcx; push r8; push r9; push r9",
            // The first is the place for the result.
            "mov rdi, rsi",
            "call {}",
            "pop r9; pop r9; pop r8; pop rcx; pop rdx; pop rsi; pop rdi",
            "jmp rax",
            sym $before,
        )
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! replace_third_argument {
    ($before:path) => {
        std::arch::naked_asm!(
            "bti c",
            "stp x0, x1, [sp, -32]!; stp x3, x30, [sp, 16]",
            "mov x0, x2",
            "uxth w1, w3",
            "bl {}",
            "mov x16, x0; mov x2, x1",
            "ldp x3, x30, [sp, 16]; ldp x0, x1, [sp], 32",
            "br x16",
            sym $before,
        )
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! show_first_argument {
    ($before:path) => {
        std::arch::naked_asm!(
            "bti c",
            "stp x0, x1, [sp, -80]!; stp x2, x3, [sp, 16]; stp x4, x5, [sp, 32]; stp x6, x7, [sp, 48]",
            // The place for the result is in x8.
            "stp x8, x30, [sp, 64]",
            "bl {}",
            "mov x16, x0",
            "ldp x8, x30, [sp, 64]",
            "ldp x6, x7, [sp, 48]; ldp x4, x5, [sp, 32]; ldp x2, x3, [sp, 16]; ldp x0, x1, [sp], 80",
            "br x16",
            sym $before,
        )
    };
}

pub(crate) use {replace_third_argument, show_first_argument};
