//! What works before `cuInit`.

use std::ffi::c_char;
use std::ptr;

use gpualloc_sim_machine::CUDA_VERSION;

use crate::abi::{self, Entry, Error, Outcome, Pointer, require};
use crate::state::device;

const FOUND: u32 = 0;
const UNKNOWN_NAME: u32 = 1;
const VERSION_TOO_OLD: u32 = 2;

const WANTS_PER_THREAD: u64 = 2;

/// The address and the status for a base name. An export's name is its base name and suffixes that start with `_`.
fn look_up(name: Pointer<u8>, version: i32, flags: u64) -> Outcome<(*const (), u32)> {
    require(flags < 4 && version <= CUDA_VERSION)?;
    let name = name.text()?;
    let entries = super::TABLES.iter().copied().flatten();
    let is_variant = |entry: &&Entry| entry.name.split('_').next() == Some(name);
    // The listed functions have no version, so they count only where no variant is simulated.
    let listed = if entries.clone().any(|entry| is_variant(&entry)) { &[] } else { super::listed::ENTRIES };
    let mut variants = entries.chain(listed).filter(is_variant).peekable();
    let status = if variants.peek().is_some() { VERSION_TOO_OLD } else { UNKNOWN_NAME };
    let allowed =
        |entry: &&Entry| entry.version <= version && (flags & WANTS_PER_THREAD != 0 || !abi::is_per_thread(entry.name));
    let best = variants.filter(allowed).max_by_key(|entry| (entry.version, abi::is_per_thread(entry.name)));
    Ok(best.map_or((ptr::null(), status), |entry| (entry.address, FOUND)))
}

fn describe(code: u32, which: usize, text: Pointer<*const c_char>) -> Outcome {
    let found = abi::describe(code);
    text.put(found.map_or(ptr::null(), |texts| texts[which].as_ptr()))?;
    require(found.is_some())
}

export! {
    fn cuInit @ 2000 (flags: u32) { require(flags == 0).and_then(|()| device::initialise()) }
    fn cuDriverGetVersion @ 2020 (version: Pointer<i32>) { version.put(CUDA_VERSION) }
    fn cuGetErrorName @ 6000 (code: u32, text: Pointer<*const c_char>) { describe(code, 0, text) }
    fn cuGetErrorString @ 6000 (code: u32, text: Pointer<*const c_char>) { describe(code, 1, text) }

    fn cuGetProcAddress @ 11030 (name: Pointer<u8>, function: Pointer<*const ()>, version: i32, flags: u64) {
        match look_up(name, version, flags)? {
            (address, FOUND) => function.put(address),
            _ => Err(Error::NotFound),
        }
    }
    fn cuGetProcAddress_v2 @ 12000 (
        name: Pointer<u8>, function: Pointer<*const ()>, version: i32, flags: u64, status: Pointer<u32>,
    ) {
        let (address, found) = look_up(name, version, flags)?;
        status.offer(found);
        function.put(address)
    }
}
