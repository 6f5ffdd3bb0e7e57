//! Where a call came from: the thread's Python frames if it has some, otherwise its native ones.
//!
//! Every allocation takes a fingerprint of its stack. Only one that is new has its frames named.

mod native;
pub mod python;
mod rules;

use alloc::vec::Vec;
use core::iter::repeat_n;

use gpualloc_stats::layout::{Id, MAX_FRAMES, MAX_TEXT_BYTES};

use crate::account::Process;
use crate::call::Call;
use crate::heap;
use crate::loader::{self, Module};
use crate::map::{hash_bytes, mix};
use crate::thread::Thread;

/// Deep enough to get from PyTorch's allocator up to the autograd function.
const MAX_NATIVE_FRAMES: usize = 48;

#[derive(Clone, Copy)]
pub struct Wanted {
    pub frames: bool,
    /// The module of the first native frame outside this library, the driver, the runtime and libc.
    pub library: bool,
}

/// None while a library is being unloaded, when an address can change its meaning.
#[inline(always)]
pub fn fingerprint(call: &Call, thread: &Thread, wanted: Wanted) -> Option<u64> {
    let epoch = loader::epoch()?;
    let python = if wanted.frames { python::fingerprint() } else { None };
    let depth = if wanted.frames && python.is_none() { MAX_NATIVE_FRAMES } else { usize::from(wanted.library) };
    let mut hash = python.unwrap_or(0);
    if depth > 0 {
        hash = mix(hash, epoch);
        native::walk(call, thread, depth, true, |address| hash = mix(hash, address as u64));
    }
    Some(hash)
}

/// The records of the library and of the stack. Each is none if it is not wanted or cannot be had.
pub fn describe(call: &Call, thread: &Thread, process: &Process, wanted: Wanted) -> (Id, Id) {
    let mut library = None;
    let use_cache = loader::epoch().is_some();
    if wanted.library {
        native::walk(call, thread, 1, use_cache, |address| library = native_frame(process, address));
    }
    let mut frames = Vec::new();
    if wanted.frames && frames.try_reserve_exact(MAX_FRAMES).is_ok() {
        python::describe(process, |frame| frames.push(frame));
        if frames.is_empty() {
            let add = |address| frames.extend(native_frame(process, address));
            native::walk(call, thread, MAX_NATIVE_FRAMES, use_cache, add);
        }
    }
    let stack = (!frames.is_empty()).then(|| process.names.lock().stack(&process.segment, &frames)).flatten();
    (library.map_or(Id::NONE, |(module, _)| module), stack.unwrap_or(Id::NONE))
}

/// After a library has been unloaded.
pub fn forget_addresses() {
    rules::forget();
    python::forget();
}

fn native_frame(process: &Process, address: usize) -> Option<(Id, u32)> {
    let module = loader::containing(address.wrapping_sub(1))?;
    let build_id = module.build_id().unwrap_or_default();
    let key = mix(hash_bytes(module.path.to_bytes()), hash_bytes(build_id));
    let known = process.names.lock().known_module(key);
    let record = known.or_else(|| {
        let path = absolute_path(&module)?;
        process.names.lock().module(&process.segment, key, &path, build_id)
    })?;
    Some((record, address.wrapping_sub(module.base).try_into().ok()?))
}

fn absolute_path(module: &Module) -> Option<Vec<u8>> {
    let given = module.path.to_bytes();
    let link = match given {
        [] => c"/proc/self/exe",
        [b'/', ..] => return heap::collect(given.iter().copied()),
        _ => c"/proc/self/cwd",
    };
    let mut buffer = heap::collect(repeat_n(0, MAX_TEXT_BYTES))?;
    let length = rustix::fs::readlinkat_raw(rustix::fs::CWD, link, buffer.as_mut_slice()).unwrap_or(0);
    let separator = (!given.is_empty()).then_some(&b'/');
    heap::collect(buffer.get(..length)?.iter().chain(separator).chain(given).copied())
}
