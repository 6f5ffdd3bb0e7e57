//! The simulated libraries' one instruction.

/// Exports one more name for a function, whatever its arguments. The function is given as to `naked_asm!`.
#[macro_export]
macro_rules! alias {
    ($name:ident => $target:expr $(, $($operands:tt)*)?) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!(concat!("jmp ", $target, "@PLT") $(, $($operands)*)?);
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!("bti c", concat!("b ", $target) $(, $($operands)*)?);
        }
    };
}
