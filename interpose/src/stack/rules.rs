//! Keeps the rule that steps from each return address to its caller, so that `.eh_frame` is read only once for it.
//!
//! A general unwinder costs microseconds a stack, and takes locks or allocates.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use crate::arch::{RULE_BITS, Rule};
use crate::loader::{self, Image, Library};

const SET_BITS: u32 = 12;

/// Each word is a rule below the bits of its address that the set's number does not give.
#[repr(align(32))]
struct Set([AtomicU64; 4]);

static CACHE: [Set; 1 << SET_BITS] = [const { Set([const { AtomicU64::new(0) }; 4]) }; 1 << SET_BITS];
static USED: AtomicBool = AtomicBool::new(false);

#[inline(always)]
pub fn cached(address: usize) -> Rule {
    let tag = address as u64 >> SET_BITS;
    let Some(set) = CACHE.get((address ^ tag as usize) % CACHE.len()) else { return Rule::NONE };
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
    let in_module = |image: Image| {
        let index = image.segments(libc::PT_GNU_EH_FRAME).next().unwrap_or_default();
        Rule::read(index, |start| image.bytes_from(start), address).marked_if(is_skipped(&image.library))
    };
    loader::containing(address).map_or(Rule::NONE, in_module)
}

/// A stack starts after the frames of CUDA's own libraries, this one and libc. Their rules are marked.
fn is_skipped(library: &Library) -> bool {
    let starts: [&[u8]; 5] = [b"libcuda.so", b"libcudart", b"libc.so", b"libpthread.so", b"ld-linux"];
    let name = library.name();
    library.is_ours() || starts.iter().any(|start| name.starts_with(start))
}
