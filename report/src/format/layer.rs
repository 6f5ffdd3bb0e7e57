//! The name of a layer, and what gpualloc knows about the ones that it writes.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

/// One way of measuring a process's memory. The names are an open set.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(transparent)]
pub struct Layer(Cow<'static, str>);

/// Each framework, and how the names start of the libraries through which it fills its pool.
const POOLS: [(Layer, &[&str]); 3] =
    [(Layer::TORCH, &["libc10_cuda"]), (Layer::JAX, &["xla_cuda_plugin"]), (Layer::TENSORFLOW, &["libtensorflow_"])];

impl Layer {
    pub const DRIVER: Self = Self(Cow::Borrowed("driver"));
    pub const TORCH: Self = Self(Cow::Borrowed("torch"));
    pub const JAX: Self = Self(Cow::Borrowed("jax"));
    pub const TENSORFLOW: Self = Self(Cow::Borrowed("tensorflow"));
    pub const MANAGED: Self = Self(Cow::Borrowed("managed"));
    pub const GRAPH: Self = Self(Cow::Borrowed("graph"));
    pub const PINNED: Self = Self(Cow::Borrowed("pinned"));
    pub const NVML: Self = Self(Cow::Borrowed("nvml"));

    pub fn named(name: impl Into<String>) -> Self {
        Self(Cow::Owned(name.into()))
    }

    pub fn name(&self) -> &str {
        &self.0
    }

    pub fn frameworks() -> impl Iterator<Item = Self> {
        POOLS.into_iter().map(|(layer, _)| layer)
    }

    pub fn is_framework(&self) -> bool {
        POOLS.iter().any(|(layer, _)| layer == self)
    }

    /// The framework whose pool `library` takes from the driver, if any. Such memory is a cache, not a leak.
    pub fn pooled_by(library: &str) -> Option<Self> {
        let (layer, _) = POOLS.iter().find(|(_, starts)| starts.iter().any(|start| library.starts_with(start)))?;
        Some(layer.clone())
    }
}

impl fmt::Display for Layer {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(&self.0)
    }
}
