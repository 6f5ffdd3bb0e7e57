//! PyTorch. Its caching allocator reports each event to the profiler, running or not, under that device's lock.
//!
//! That gives the counts. The other hooks say what each block is: they only read, and add nothing that PyTorch can see.

pub mod autograd;
mod blocks;
pub mod census;
mod modules;
pub mod optimizers;
pub mod requests;
pub mod segments;
mod stacks;
mod state;
mod tensors;
mod workspaces;

use gpualloc_account::{Key, Ordinal, Place};
use gpualloc_model::Layer;

use crate::call::Call;
use crate::process;

/// `c10::reportMemoryUsageToProfiler(pointer, ±bytes, allocated, reserved, device)`.
pub fn usage(call: &Call) {
    if let Some(place) = place(call, 3) {
        let (key, bytes) = (Key::in_pool(Layer::Torch, call.argument::<u64>(0)), call.argument::<u64>(1));
        if bytes as i64 > 0 {
            process::count(|tracker| {
                let (asker, place) = blocks::examine(tracker, call, call.argument::<u64>(0), place)?;
                tracker.allocated(&asker, key, bytes, place)?;
                segments::after_block(tracker, call, place, call.argument::<u64>(0), bytes);
                Some(())
            });
        } else {
            process::update(|tracker| tracker.released(key));
        }
    }
}

/// `c10::reportOutOfMemoryToProfiler(bytes, allocated, reserved, device)`, after its own retries.
pub fn out_of_memory(call: &Call) {
    if let Some(place) = place(call, 2) {
        process::count(|tracker| {
            let (asker, place) = blocks::examine(tracker, call, 0, place)?;
            segments::failed(tracker, call, &asker, call.argument::<u64>(0), place)
        });
    }
}

/// `c10::Device` follows the reserved bytes. Events on the CPU pass here too.
fn place(call: &Call, reserved: usize) -> Option<Place> {
    const CUDA: u8 = 1;
    let [kind, index, ..] = call.argument::<u32>(reserved + 1).to_le_bytes();
    let pool_bytes = Some(call.argument::<u64>(reserved));
    (kind == CUDA).then(|| Place { pool_bytes, ..Place::on(Ordinal(index.into()), Layer::Torch) })
}
