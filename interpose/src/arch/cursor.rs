//! A place in a native stack. Each processor's `unwind.rs` moves it to the caller.

use super::processor::entry::Registers;

/// A frame, as it is while it waits for a call to return.
#[derive(Clone, Copy)]
pub struct Cursor {
    pub return_address: usize,
    pub stack_pointer: usize,
    pub(super) frame_pointer: usize,
}

impl Cursor {
    #[inline(always)]
    pub fn at_caller(registers: &Registers) -> Self {
        let Registers { return_address, frame_pointer, .. } = *registers;
        Self { return_address, stack_pointer: registers.stack_pointer(), frame_pointer }
    }
}
