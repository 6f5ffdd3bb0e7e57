//! What a run already does, so that it is not advised.

use crate::format::{Frame, Layer, Placed, Process, Usage};

/// Goes with any advice to turn preallocation off.
pub(super) const FRAGMENTS: &str = "A pool that grows in pieces can fragment, though.";

/// Whether `setting`, such as `NAME=value`, was in the process's environment.
fn is_set(process: &Process, setting: &str) -> bool {
    let Some((name, wanted)) = setting.split_once('=') else { return false };
    let truth = |text: &str| match text.to_ascii_lowercase().as_str() {
        "1" | "true" => "true".to_owned(),
        "0" | "false" => "false".to_owned(),
        other => other.replace(' ', ""),
    };
    process.settings.get(name).is_some_and(|value| truth(value).contains(&truth(wanted)))
}

/// The setting against fragmentation, unless it is in force.
pub(super) fn against_fragmentation(placed: Placed, layer: &Layer) -> Option<&'static str> {
    let setting = layer.pool()?.fragmentation_setting?;
    let seen = *layer == Layer::TORCH && placed.usage.pool_use.as_ref().is_some_and(|pool| pool.expandable_segments);
    (!seen && !is_set(placed.process, setting)).then_some(setting)
}

/// The setting that makes a framework take memory as it is needed, if it is in force.
pub(super) fn on_demand_in_force(process: &Process, layer: &Layer) -> Option<&'static str> {
    layer.pool()?.on_demand_setting.filter(|setting| is_set(process, setting))
}

/// That same setting, if the pool was preallocated. One that took less than its limit was not: TensorFlow can be told
/// so by a call too.
pub(super) fn against_preallocation(placed: Placed, layer: &Layer, pool_bytes: u64) -> Option<&'static str> {
    let limit_bytes = placed.usage.layers.get(layer)?.limit_bytes;
    let took_its_limit = limit_bytes.is_none_or(|limit_bytes| pool_bytes > limit_bytes / 10 * 9);
    layer.pool()?.on_demand_setting.filter(|setting| took_its_limit && !is_set(placed.process, setting))
}

/// What sets a framework's limit. JAX has two names for it, and refuses to start if it is given both.
pub(super) fn limit(process: &Process, layer: &Layer) -> Option<&'static str> {
    const NEWER: &str = "XLA_CLIENT_MEM_FRACTION";
    if *layer == Layer::JAX && process.settings.contains_key(NEWER) { Some(NEWER) } else { layer.pool()?.limit_setting }
}

pub(super) fn passes_through(stack: &[Frame], path: &str) -> bool {
    stack.iter().any(|frame| frame.file.as_deref().is_some_and(|file| file.contains(path)))
}

pub(super) fn checkpoints(usage: &Usage) -> bool {
    usage.sites.iter().any(|site| passes_through(&site.stack, "torch/utils/checkpoint.py"))
}

/// Whether any of its large blocks has fewer than 32 bits a number.
pub(super) fn has_low_precision(usage: &Usage) -> bool {
    let mut dtypes = usage.sites.iter().filter_map(|site| site.largest.as_ref()).map(|largest| &largest.dtype);
    dtypes.any(|dtype| dtype.contains("float16") || dtype.contains("float8"))
}
