//! PyTorch. Its caching allocator reports each event to the profiler, running or not, under that device's lock.
//!
//! That gives the counts. The other hooks say what each block is: they only read, and add nothing that PyTorch can see.

pub mod autograd;
mod blocks;
pub mod census;
mod dtypes;
mod inputs;
pub mod keepers;
mod modules;
pub mod optimizers;
pub mod requests;
pub mod segments;
mod stacks;
mod state;
mod tensors;
mod workspaces;

use gpualloc_account::{Booking, Key, Ordinal};
use gpualloc_model::Layer;

use crate::call::Call;
use crate::process;

/// `c10::reportMemoryUsageToProfiler(pointer, ±bytes, allocated, reserved, device)`.
pub fn usage(call: &Call) {
    if let Some(booking) = booking(call, 3) {
        let (key, bytes) = (Key::in_pool(Layer::Torch, call.argument::<u64>(0)), call.argument::<u64>(1));
        if bytes as i64 > 0 {
            process::count(|tracker| {
                let (requester, booking) = blocks::examine(tracker, call, call.argument::<u64>(0), booking)?;
                tracker.allocated(&requester, key, bytes, booking)?;
                segments::after_block(tracker, call, booking, call.argument::<u64>(0), bytes);
                Some(())
            });
        } else {
            process::update(|tracker| tracker.released(key));
        }
    }
}

/// `c10::reportOutOfMemoryToProfiler(bytes, allocated, reserved, device)`, after its own retries.
pub fn out_of_memory(call: &Call) {
    if let Some(booking) = booking(call, 2) {
        process::count(|tracker| {
            let is_workspace = requests::is_for_no_tensor() && workspaces::is_workspace(tracker, call) == Some(true);
            let (requester, booking) = blocks::examine(tracker, call, 0, booking)?;
            inputs::failed(tracker);
            segments::failed(tracker, call, &requester, call.argument::<u64>(0), booking)?;
            if is_workspace {
                workspaces::refused(tracker);
            }
            Some(())
        });
    }
}

/// `c10::Device` follows the reserved bytes. Events on the CPU pass here too.
fn booking(call: &Call, reserved: usize) -> Option<Booking> {
    const CUDA: u8 = 1;
    let [kind, index, ..] = call.argument::<u32>(reserved + 1).to_le_bytes();
    let pool_bytes = Some(call.argument::<u64>(reserved));
    (kind == CUDA).then(|| Booking { pool_bytes, ..Booking::on(Ordinal(index.into()), Layer::Torch) })
}
