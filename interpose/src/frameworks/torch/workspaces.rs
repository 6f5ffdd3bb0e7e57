//! Tells a library's workspace from other blocks that are no tensor, such as the storages that `torch.load` makes.

use gpualloc_account::Tracker;
use gpualloc_account::map::{Map, mix};
use gpualloc_stats::write::Lock;

use super::state::{WORKSPACE_DUE, thread};
use crate::call::Call;
use crate::loader;
use crate::process::{self, PerProcess};
use crate::stack::native;

/// Enough to get out of the allocator.
const FRAMES: usize = 6;

static BY_CALLERS: PerProcess<Lock<Map<bool>>> = PerProcess::new();

/// PyTorch's CUDA kernels call the allocator themselves only to get room for cuBLAS, cuDNN, CUB and the like.
#[inline(never)]
pub fn is_workspace(tracker: &Tracker, call: &Call) -> Option<bool> {
    let (mut callers, mut count, mut key) = ([0; FRAMES], 0, loader::epoch()?);
    native::walk(call, FRAMES, true, |address| {
        if let Some(slot) = callers.get_mut(count) {
            *slot = address;
        }
        (count, key) = (count + 1, mix(key, address as u64));
    });
    BY_CALLERS.of(tracker)?.lock().get_or_make(key, || {
        let mut libraries = callers.into_iter().filter_map(loader::containing).map(|image| image.library.name());
        Some(
            libraries
                .find(|name| !name.starts_with(b"libc10_cuda"))
                .is_some_and(|name| name.starts_with(b"libtorch_cuda")),
        )
    })
}

/// PyTorch tries cuDNN's plans in turn, and goes on to the next if it cannot get one's workspace. So such a failure
/// stands only until its operator is seen to return. If no plan is left, PyTorch raises an error instead.
pub fn refused(tracker: &Tracker) {
    tracker.may_do_without();
    thread().make_due(WORKSPACE_DUE);
}

/// `has_returned` is false if the thread has gone on to other work without its operator having been seen to return.
#[inline(always)]
pub fn settle(has_returned: bool) {
    let due = &thread().due;
    if due.get() & WORKSPACE_DUE != 0 {
        due.set(due.get() & !WORKSPACE_DUE);
        process::update(|tracker| tracker.settle_optional_failures(has_returned));
    }
}
