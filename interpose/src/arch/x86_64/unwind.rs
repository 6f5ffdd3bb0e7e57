//! How to step from a frame to its caller's, read from `.eh_frame` and packed into a few bits.

use core::ptr;

use gimli::{CfaRule, RegisterRule, Vendor, X86_64};

use crate::arch::cursor::Cursor;
use crate::arch::unwind_table::{Row, with_row};

pub const RULE_BITS: u32 = 28;

impl Cursor {
    /// Moves to the caller, unless the rule leads outside the stack.
    ///
    /// # Safety
    /// All memory from the stack pointer up to `top` must be readable.
    #[inline(always)]
    pub unsafe fn step(&mut self, rule: Rule, top: usize) -> Option<()> {
        let base = match rule.base()? {
            Base::StackPointer => self.stack_pointer,
            Base::FramePointer => self.frame_pointer,
        };
        let (callers, saved_at) = (base.wrapping_add(rule.frame_bytes()), rule.saved_frame_pointer());
        if callers > top || callers < self.stack_pointer + saved_at.max(8) {
            return None;
        }
        // SAFETY: both words lie between the stack pointer and the top.
        unsafe {
            self.return_address = ptr::read_unaligned((callers - 8) as *const usize);
            if saved_at != 0 {
                self.frame_pointer = ptr::read_unaligned((callers - saved_at) as *const usize);
            }
        }
        self.stack_pointer = callers;
        Some(())
    }
}

enum Base {
    StackPointer,
    FramePointer,
}

/// From the lowest bit: a mark for the walker's own use (1), the base (2), the saved frame pointer in words (7), the
/// frame in words (18).
#[derive(Clone, Copy)]
pub struct Rule(pub u32);

impl Rule {
    /// Where a walk ends.
    pub const NONE: Self = Self(0);

    /// For an instruction, from its library's `.eh_frame_hdr`. `bytes_from` gives the library's memory from an address
    /// on.
    pub fn read(index: &[u8], bytes_from: impl Fn(usize) -> Option<&'static [u8]>, address: usize) -> Self {
        with_row(index, bytes_from, address, Vendor::Default, of_row).unwrap_or(Self::NONE)
    }

    pub fn marked_if(self, marked: bool) -> Self {
        Self(self.0 | u32::from(marked))
    }

    fn stepping(base: Base, frame_bytes: i64, saved_frame_pointer: i64) -> Option<Self> {
        let words =
            |bytes: i64, bits: u32| u32::try_from(bytes / 8).ok().filter(|words| bytes % 8 == 0 && words >> bits == 0);
        Some(Self((base as u32 + 1) << 1 | words(saved_frame_pointer, 7)? << 3 | words(frame_bytes, 18)? << 10))
    }

    #[inline(always)]
    pub fn is_marked(self) -> bool {
        self.0 & 1 != 0
    }

    /// What the caller's stack pointer is counted from. None where the walk must end.
    #[inline(always)]
    fn base(self) -> Option<Base> {
        match self.0 >> 1 & 3 {
            1 => Some(Base::StackPointer),
            2 => Some(Base::FramePointer),
            _ => None,
        }
    }

    #[inline(always)]
    fn frame_bytes(self) -> usize {
        (self.0 >> 10) as usize * 8
    }

    /// How far below the caller's stack pointer its frame pointer is kept, or 0 if it is still in the register.
    #[inline(always)]
    fn saved_frame_pointer(self) -> usize {
        (self.0 >> 3 & 0x7f) as usize * 8
    }
}

fn of_row(row: &Row) -> Option<Rule> {
    let (base, frame_bytes) = match *row.cfa() {
        CfaRule::RegisterAndOffset { register: X86_64::RSP, offset } => (Base::StackPointer, offset),
        CfaRule::RegisterAndOffset { register: X86_64::RBP, offset } => (Base::FramePointer, offset),
        _ => return None,
    };
    let saved_frame_pointer = match row.register(X86_64::RBP) {
        RegisterRule::Offset(offset) => offset.checked_neg()?,
        RegisterRule::Undefined | RegisterRule::SameValue => 0,
        _ => return None,
    };
    (row.register(X86_64::RA) == RegisterRule::Offset(-8))
        .then(|| Rule::stepping(base, frame_bytes, saved_frame_pointer))?
}
