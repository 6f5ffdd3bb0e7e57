//! The part of the saved format that says what the memory is. Its comments become descriptions in the schema.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Category, Layer, Open};

/// Among the categories of `driver`: what pools hold and do not use.
pub const CACHED: &str = "cached";

/// By category. One that holds nothing is absent.
pub type Categories<T> = BTreeMap<Open<Category>, T>;

/// The blocks of one layer that serve one purpose. A layer's categories add up to its live bytes and to its peak.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CategoryUsage {
    pub layer: Layer,
    /// Such as "parameters" or "activations". The names are an open set.
    pub name: Open<Category>,
    pub live_bytes: u64,
    pub at_peak_bytes: u64,
    /// False where the framework's objects could not be read, so that some blocks' categories are guesses.
    pub exact: bool,
}

/// A part of a model, such as a `torch.nn.Module`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Module {
    /// Such as "layers.3.mlp". It is empty for the outermost module.
    pub path: String,
    pub class: String,
    /// By category: its own blocks, without those of its children.
    pub at_peak_bytes: Categories<u64>,
}

/// The largest block that a site has ever allocated.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Largest {
    pub bytes: u64,
    /// Of the tensor that it was made for.
    pub shape: Vec<u64>,
    /// Such as "float32".
    pub dtype: String,
}

/// Such as `float32[8, 2048]`.
impl fmt::Display for Largest {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}{:?}", self.dtype, self.shape)
    }
}

/// `path` with `*` for each index, so that repeated layers have one name: `transformer.h.*.mlp`.
pub fn folded_path(path: &str) -> String {
    let is_index = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    path.split('.').map(|part| if is_index(part) { "*" } else { part }).collect::<Vec<_>>().join(".")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_numbers_fold() {
        assert_eq!(["h.11.mlp.0", "layer1.conv2", ""].map(folded_path), ["h.*.mlp.*", "layer1.conv2", ""]);
    }
}
