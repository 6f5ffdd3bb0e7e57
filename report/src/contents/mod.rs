//! What the memory is, in words and sums: by category and by module.

mod modules;
mod remarks;

pub use modules::{Branch, branches};
pub use remarks::remark;

use crate::format::{Category, Layer, Usage};

/// Whether a layer's categories are worth showing: not if all its blocks are `other`, as in a program without a model.
pub fn are_telling(usage: &Usage, layer: &Layer) -> bool {
    usage.categories_of(layer).any(|one| one.name != Category::Other && one.at_peak_bytes.max(one.live_bytes) > 0)
}
