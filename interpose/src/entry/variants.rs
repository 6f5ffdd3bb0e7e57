//! What a lookup of a driver function is answered with.

use gpualloc_stats::layout::Note;

use super::hook::Hook;
use super::{routes, table};
use crate::loader::Library;
use crate::{driver, process};

/// The hooks of all variants of a driver function.
pub fn of(name: &[u8]) -> impl Iterator<Item = &'static Hook> {
    let is_variant = move |hook: &&Hook| base_name(hook.symbol.name.as_bytes()) == base_name(name);
    table::HOOKS.iter().copied().filter(|hook| hook.is_drivers()).filter(is_variant)
}

/// `cuMemAllocAsync` for `cuMemAllocAsync_v2_ptsz`.
fn base_name(name: &[u8]) -> &[u8] {
    name.split(|&byte| byte == b'_').next().unwrap_or(name)
}

/// The stub that counts a call and then goes to `address`, which is the hook's function in that copy of the driver.
pub fn stand_in(hook: &'static Hook, copy: &Library, address: usize) -> Option<usize> {
    let stub = match driver::number_of(copy) {
        Some(0) => Some(hook.wrapper as usize),
        number => routes::stub(hook, address, number.unwrap_or(0)),
    };
    if stub.is_none() {
        process::note(Note::Missed, None);
    }
    stub
}

/// The program has been given a function that may allocate unseen.
pub fn note_unknown(name: &[u8]) {
    process::note(Note::UnknownFunction, Some(name));
}
