//! How to step from a return address to its caller, read from `.eh_frame` once and then kept in one word.
//!
//! A general unwinder costs microseconds a stack, and takes locks or allocates.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use gimli::{BaseAddresses, CfaRule, EhFrame, EhFrameHdr, LittleEndian, Register, RegisterRule, X86_64};
use gimli::{UnwindContext, UnwindContextStorage, UnwindSection, UnwindTableRow};

use crate::loader::{self, Module};

const SET_BITS: u32 = 12;
const RULE_BITS: u32 = 28;

/// Each word is a rule below the bits of its address that the set's number does not give.
#[repr(align(32))]
struct Set([AtomicU64; 4]);

static CACHE: [Set; 1 << SET_BITS] = [const { Set([const { AtomicU64::new(0) }; 4]) }; 1 << SET_BITS];
static USED: AtomicBool = AtomicBool::new(false);

pub enum Base {
    StackPointer,
    FramePointer,
}

/// From the lowest bit: plumbing (1), the base (2), the saved frame pointer in words (7), the frame in words (18).
#[derive(Clone, Copy)]
pub struct Rule(u32);

impl Rule {
    fn stepping(base: Base, frame_bytes: i64, saved_frame_pointer: i64) -> Option<Self> {
        let words =
            |bytes: i64, bits: u32| u32::try_from(bytes / 8).ok().filter(|words| bytes % 8 == 0 && words >> bits == 0);
        Some(Self((base as u32 + 1) << 1 | words(saved_frame_pointer, 7)? << 3 | words(frame_bytes, 18)? << 10))
    }

    #[inline(always)]
    pub fn is_plumbing(self) -> bool {
        self.0 & 1 != 0
    }

    /// What the caller's stack pointer is counted from. None where the walk must end.
    #[inline(always)]
    pub fn base(self) -> Option<Base> {
        match self.0 >> 1 & 3 {
            1 => Some(Base::StackPointer),
            2 => Some(Base::FramePointer),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn frame_bytes(self) -> usize {
        (self.0 >> 10) as usize * 8
    }

    /// How far below the caller's stack pointer its frame pointer is kept, or 0 if it is still in the register.
    #[inline(always)]
    pub fn saved_frame_pointer(self) -> usize {
        (self.0 >> 3 & 0x7f) as usize * 8
    }
}

#[inline(always)]
pub fn cached(address: usize) -> Rule {
    let tag = address as u64 >> SET_BITS;
    let Some(set) = CACHE.get((address ^ tag as usize) % CACHE.len()) else { return Rule(0) };
    match set.0.iter().map(|entry| entry.load(Relaxed)).find(|entry| entry >> RULE_BITS == tag) {
        Some(entry) => Rule(entry as u32 & ((1 << RULE_BITS) - 1)),
        None => find_and_cache(address, set, tag),
    }
}

#[cold]
fn find_and_cache(address: usize, set: &Set, tag: u64) -> Rule {
    let rule = find(address);
    let vacant = set.0.iter().find(|entry| entry.load(Relaxed) == 0);
    if let Some(entry) = vacant.or(set.0.get(tag as usize % 4)).filter(|_| tag >> (64 - RULE_BITS) == 0) {
        USED.store(true, Relaxed);
        entry.store(tag << RULE_BITS | u64::from(rule.0), Relaxed);
    }
    rule
}

pub fn forget() {
    if USED.swap(false, Relaxed) {
        let filled = CACHE.iter().flat_map(|set| &set.0).filter(|entry| entry.load(Relaxed) != 0);
        filled.for_each(|entry| entry.store(0, Relaxed));
    }
}

pub fn find(return_address: usize) -> Rule {
    // A call can be the last instruction of its function.
    let address = return_address.wrapping_sub(1);
    let in_module =
        |module: &Module| Rule(read(module, address as u64).map_or(0, |rule| rule.0) | u32::from(is_plumbing(module)));
    loader::find(|module| module.contains(address).then(|| in_module(module))).unwrap_or(Rule(0))
}

fn is_plumbing(module: &Module) -> bool {
    let starts: [&[u8]; 5] = [b"libcuda.so", b"libcudart", b"libc.so", b"libpthread.so", b"ld-linux"];
    module.is_ours() || starts.iter().any(|start| module.name().starts_with(start))
}

/// Small enough for any thread's stack.
struct Storage;

impl UnwindContextStorage<usize> for Storage {
    type Rules = [(Register, RegisterRule<usize>); 20];
    type Stack = [UnwindTableRow<usize, Self>; 4];
}

fn read(module: &Module, address: u64) -> Option<Rule> {
    let index = module.segments(libc::PT_GNU_EH_FRAME).next()?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(index.as_ptr() as u64);
    let index = EhFrameHdr::new(index, LittleEndian).parse(&bases, 8).ok()?;
    let start = index.eh_frame_ptr().direct().ok()?;
    let (frames, bases) = (EhFrame::new(module.bytes_from(start as usize)?, LittleEndian), bases.set_eh_frame(start));
    let function = index.table()?.fde_for_address(&frames, &bases, address, EhFrame::cie_from_offset).ok()?;
    let mut context = UnwindContext::<usize, Storage>::new_in();
    let row = function.unwind_info_for_address(&frames, &bases, &mut context, address).ok()?;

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
