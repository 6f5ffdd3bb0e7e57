//! What a run already does, so that it is not advised.

use super::torch_options;
use crate::format::{Category, JoinedUsage, Layer, Process, Usage, total};
use crate::sites::passes_through;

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
pub(super) fn against_fragmentation(joined: JoinedUsage, layer: &Layer) -> Option<String> {
    let setting = layer.pool()?.fragmentation_setting?;
    if *layer != Layer::TORCH {
        return (!is_set(joined.process, setting)).then(|| setting.to_owned());
    }
    let seen = joined.usage.pool_use.as_ref().is_some_and(|pool| pool.expandable_segments);
    torch_options::with_option(&joined.process.settings, joined.usage.release_of(layer), setting).filter(|_| !seen)
}

/// The setting that makes a framework take memory as it is needed, if it is in force.
pub(super) fn on_demand_in_force(process: &Process, layer: &Layer) -> Option<&'static str> {
    layer.pool()?.on_demand_setting.filter(|setting| is_set(process, setting))
}

/// That same setting, if the pool was preallocated. One that took less than it would have at the start was not:
/// TensorFlow can be told so by a call too.
pub(super) fn against_preallocation(joined: JoinedUsage, layer: &Layer, pool_bytes: u64) -> Option<&'static str> {
    let limit_bytes = joined.usage.layers.get(layer)?.limit_bytes;
    // From 0.12 on, JAX's limit is the whole card by default, and its pool starts at three quarters of that.
    let grows = *layer == Layer::JAX && own_limit_bytes(joined, layer).is_none();
    let first_bytes = limit_bytes.map(|bytes| if grows { bytes / 4 * 3 } else { bytes });
    let was_preallocated = first_bytes.is_none_or(|first_bytes| pool_bytes > first_bytes / 10 * 9);
    layer.pool()?.on_demand_setting.filter(|setting| was_preallocated && !is_set(joined.process, setting))
}

/// A limit that a framework keeps to before the card is full. JAX's asynchronous allocator states one, and passes it.
pub(super) fn own_limit_bytes(joined: JoinedUsage, layer: &Layer) -> Option<u64> {
    let is_asynchronous = *layer == Layer::JAX && against_fragmentation(joined, layer).is_none();
    joined.limit_below_card_bytes(layer).filter(|_| !is_asynchronous)
}

/// What sets a framework's limit. JAX has two names for it, and refuses to start if it is given both.
pub(super) fn limit(process: &Process, layer: &Layer) -> Option<&'static str> {
    const NEWER: &str = "XLA_CLIENT_MEM_FRACTION";
    if *layer == Layer::JAX && process.settings.contains_key(NEWER) { Some(NEWER) } else { layer.pool()?.limit_setting }
}

pub(super) fn checkpoints(usage: &Usage) -> bool {
    usage.sites.iter().any(|site| passes_through(&site.stack, "torch/utils/checkpoint.py"))
}

/// Whether any of its large blocks has fewer than 32 bits a number.
pub(super) fn has_low_precision(usage: &Usage) -> bool {
    let mut dtypes = usage.sites.iter().filter_map(|site| site.largest.as_ref()).map(|largest| &largest.dtype);
    dtypes.any(|dtype| dtype.contains("float16") || dtype.contains("float8"))
}

/// Whether most of its parameters' bytes are.
pub(super) fn has_float32_weights(usage: &Usage) -> bool {
    let parameters = || usage.sites.iter().filter(|site| site.category == Some(Category::Parameters.into()));
    let wide = parameters().filter(|site| site.largest.as_ref().is_some_and(|largest| largest.dtype == "float32"));
    total(wide.map(|site| site.at_peak_bytes)) > total(parameters().map(|site| site.at_peak_bytes)) / 2
}
