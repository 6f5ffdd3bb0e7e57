//! Where a call came from: the thread's Python frames if it has some, otherwise its native ones.
//!
//! Every allocation takes a fingerprint of its stack. Only one that is new has its frames named.

mod bounds;
pub mod native;
pub mod python;
mod rules;

use alloc::vec::Vec;
use core::iter::repeat_n;

use gpualloc_account::map::{hash_all, hash_bytes, mix};
use gpualloc_account::{Caller, Description, Names, Wanted, heap};
use gpualloc_stats::layout::{Id, MAX_FRAMES, MAX_TEXT_BYTES};
use gpualloc_stats::system_call::retry;

use crate::call::Call;
use crate::loader::{self, Image, Library};

/// Deep enough to get from PyTorch's allocator up to the autograd function.
const MAX_NATIVE_FRAMES: usize = 48;

impl Caller for Call {
    /// None while a library is being unloaded, when an address can change its meaning.
    #[inline(always)]
    fn fingerprint(&self, wanted: Wanted) -> Option<u64> {
        let epoch = loader::epoch()?;
        let python = if wanted.frames { python::fingerprint() } else { None };
        let depth = if wanted.frames && python.is_none() { MAX_NATIVE_FRAMES } else { usize::from(wanted.library) };
        let mut hash = python.unwrap_or(0);
        if depth > 0 {
            hash = mix(hash, epoch);
            native::walk(self, depth, true, |address| hash = mix(hash, address as u64));
        }
        Some(hash)
    }

    fn describe(&self, names: &Names, wanted: Wanted) -> Description {
        let (mut innermost, mut last) = (None, None);
        let use_cache = loader::epoch().is_some();
        if wanted.library {
            native::walk(self, 1, use_cache, |address| innermost = native_frame(names, address, &mut last));
        }
        let mut frames = Vec::new();
        if wanted.frames && frames.try_reserve_exact(MAX_FRAMES).is_ok() {
            python::detect(names.stats);
            python::describe(names, |frame| frames.push(frame));
            if frames.is_empty() {
                let add = |address| frames.extend(native_frame(names, address, &mut last));
                native::walk(self, MAX_NATIVE_FRAMES, use_cache, add);
            }
        }
        let stack = (!frames.is_empty()).then(|| names.stack(&frames, Id::NONE)).flatten();
        Description { library: innermost.map_or(Id::NONE, |(id, _)| id), stack: stack.unwrap_or(Id::NONE) }
    }
}

/// After a library has been unloaded.
pub fn forget_addresses() {
    rules::forget();
    python::forget();
}

/// `last` keeps the library of the frame before, which is often this one's too.
fn native_frame(names: &Names, address: usize, last: &mut Option<(Image, Id)>) -> Option<(Id, u32)> {
    // A call can be the last instruction of its library.
    let call = address.wrapping_sub(1);
    let (image, record) = last.filter(|(image, _)| image.contains(call)).or_else(|| {
        let image = loader::containing(call)?;
        let build_id = image.build_id().unwrap_or_default();
        let key = mix(hash_all(image.library.path()), hash_bytes(build_id));
        let read = || Some([absolute_path(&image.library)?, heap::collect(build_id.iter().copied())?]);
        Some((image, names.library(key, read)?))
    })?;
    *last = Some((image, record));
    Some((record, address.wrapping_sub(image.library.base).try_into().ok()?))
}

fn absolute_path(library: &Library) -> Option<Vec<u8>> {
    let given = heap::collect(library.path())?;
    let link = match given[..] {
        [] => c"/proc/self/exe",
        [b'/', ..] => return Some(given),
        _ => c"/proc/self/cwd",
    };
    let mut buffer = heap::collect(repeat_n(0, MAX_TEXT_BYTES))?;
    let Ok(length) = retry(|| rustix::fs::readlinkat_raw(rustix::fs::CWD, link, buffer.as_mut_slice())) else {
        return Some(given);
    };
    let separator = (!given.is_empty()).then_some(&b'/');
    heap::collect(buffer.get(..length)?.iter().chain(separator).chain(&given).copied())
}
