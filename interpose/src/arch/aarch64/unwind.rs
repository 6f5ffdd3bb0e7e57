//! How to step from a frame to its caller's, read from `.eh_frame` and packed into a few bits.

use core::ptr;

use gimli::{AArch64, CfaRule, RegisterRule, Vendor};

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
        let base = match (rule.has(FROM_STACK_POINTER), rule.has(FROM_FRAME_POINTER)) {
            (true, _) => self.stack_pointer,
            (_, true) => self.frame_pointer,
            _ => return None,
        };
        let (callers, distance) = (base.wrapping_add(rule.frame_bytes()), rule.distance_bytes());
        let saved_at = if rule.has(NEAR_CALLER) { callers.wrapping_sub(distance) } else { base.wrapping_add(distance) };
        let lowest = self.stack_pointer + if rule.has(SAVES_FRAME_POINTER) { 8 } else { 0 };
        if callers > top || !(lowest..callers.saturating_sub(7)).contains(&saved_at) {
            return None;
        }
        // SAFETY: both words lie between the stack pointer and the top.
        unsafe {
            self.return_address = without_signature(ptr::read_unaligned(saved_at as *const usize));
            if rule.has(SAVES_FRAME_POINTER) {
                self.frame_pointer = ptr::read_unaligned((saved_at - 8) as *const usize);
            }
        }
        self.stack_pointer = callers;
        Some(())
    }
}

/// A function may sign its return address before it saves it.
#[inline(always)]
fn without_signature(mut address: usize) -> usize {
    // SAFETY: it changes only that register, and is a no-op on a processor that cannot sign.
    unsafe { core::arch::asm!("xpaclri", inout("x30") address, options(nostack, pure, nomem, preserves_flags)) };
    address
}

/// For the walker's own use.
const MARKED: u32 = 1;
/// The base, from which the caller's stack pointer is counted. With neither, the walk must end.
const FROM_STACK_POINTER: u32 = 1 << 1;
const FROM_FRAME_POINTER: u32 = 1 << 2;
/// In the word below the return address.
const SAVES_FRAME_POINTER: u32 = 1 << 3;
/// The return address is found from the caller's stack pointer, and not from the base. Compilers put it at either end.
const NEAR_CALLER: u32 = 1 << 4;

/// From the lowest bit: the flags above (5), how far the return address is from its end in words (7), and the frame in
/// pairs of words (16).
#[derive(Clone, Copy)]
pub struct Rule(pub u32);

impl Rule {
    /// Where a walk ends.
    pub const NONE: Self = Self(0);

    /// For an instruction, from its library's `.eh_frame_hdr`. `bytes_from` gives the library's memory from an address
    /// on.
    pub fn read(index: &[u8], bytes_from: impl Fn(usize) -> Option<&'static [u8]>, address: usize) -> Self {
        with_row(index, bytes_from, address, Vendor::AArch64, of_row).unwrap_or(Self::NONE)
    }

    pub fn marked_if(self, marked: bool) -> Self {
        Self(self.0 | u32::from(marked))
    }

    #[inline(always)]
    pub fn is_marked(self) -> bool {
        self.has(MARKED)
    }

    #[inline(always)]
    fn has(self, flag: u32) -> bool {
        self.0 & flag != 0
    }

    #[inline(always)]
    fn distance_bytes(self) -> usize {
        (self.0 >> 5 & 0x7f) as usize * 8
    }

    #[inline(always)]
    fn frame_bytes(self) -> usize {
        (self.0 >> 12) as usize * 16
    }
}

fn of_row(row: &Row) -> Option<Rule> {
    let (base, frame_bytes) = match *row.cfa() {
        CfaRule::RegisterAndOffset { register: AArch64::SP, offset } => (FROM_STACK_POINTER, offset),
        CfaRule::RegisterAndOffset { register: AArch64::X29, offset } => (FROM_FRAME_POINTER, offset),
        _ => return None,
    };
    let RegisterRule::Offset(saved_at) = row.register(AArch64::X30) else { return None };
    let frame_pointer = match row.register(AArch64::X29) {
        RegisterRule::Offset(offset) if Some(offset) == saved_at.checked_sub(8) => SAVES_FRAME_POINTER,
        RegisterRule::Undefined | RegisterRule::SameValue => 0,
        _ => return None,
    };
    let count = |bytes: i64, unit: i64, bits: u32| {
        u32::try_from(bytes / unit).ok().filter(|count| bytes % unit == 0 && count >> bits == 0)
    };
    let near_caller = count(saved_at.checked_neg()?, 8, 7).map(|words| NEAR_CALLER | words << 5);
    let place = near_caller.or_else(|| Some(count(frame_bytes.checked_add(saved_at)?, 8, 7)? << 5))?;
    Some(Rule(base | frame_pointer | place | count(frame_bytes, 16, 16)? << 12))
}
