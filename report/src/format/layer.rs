//! A layer as a report names it. What is known about each one is declared in `gpualloc_model`.

use std::borrow::Cow;
use std::fmt;

use gpualloc_model::{Layer as Known, Pool};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One way of measuring a process's memory. The names are an open set.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Layer(Cow<'static, str>);

impl Layer {
    pub const DRIVER: Self = Self(Cow::Borrowed(Known::Driver.name()));
    pub const TORCH: Self = Self(Cow::Borrowed(Known::Torch.name()));
    pub const JAX: Self = Self(Cow::Borrowed(Known::Jax.name()));
    pub const TENSORFLOW: Self = Self(Cow::Borrowed(Known::TensorFlow.name()));
    pub const GGML: Self = Self(Cow::Borrowed(Known::Ggml.name()));
    pub const MANAGED: Self = Self(Cow::Borrowed(Known::Managed.name()));
    pub const GRAPH: Self = Self(Cow::Borrowed(Known::Graph.name()));
    pub const PINNED: Self = Self(Cow::Borrowed(Known::Pinned.name()));
    pub const NVML: Self = Self(Cow::Borrowed(Known::Nvml.name()));

    pub const fn of(known: Known) -> Self {
        Self(Cow::Borrowed(known.name()))
    }

    pub fn named(name: impl Into<String>) -> Self {
        Self(Cow::Owned(name.into()))
    }

    /// Those that this version knows, from the innermost to the outermost.
    pub fn all() -> impl Iterator<Item = Self> {
        Known::built_in().map(Self::of)
    }

    pub fn frameworks() -> impl Iterator<Item = Self> {
        Self::all().filter(Self::is_pool)
    }

    /// The framework whose pool is filled through `library`, if any.
    pub fn pooled_by(library: &str) -> Option<Self> {
        let fills = |pool: &Pool| pool.libraries.iter().any(|start| library.starts_with(start));
        Known::ALL.into_iter().find(|known| known.pool().is_some_and(fills)).map(Self::of)
    }

    pub fn name(&self) -> &str {
        &self.0
    }

    fn known(&self) -> Option<Known> {
        Known::named(&self.0)
    }

    /// Whether it is a pool that the program has named.
    pub fn is_programs(&self) -> bool {
        Known::is_free_name(&self.0)
    }

    /// What it measures.
    pub fn title(&self) -> &str {
        self.known().map_or(self.name(), |known| known.about().title)
    }

    /// Sorts layers from the innermost, which the program asked for, to the outermost, which the machine sees.
    pub fn order(&self) -> usize {
        self.known().unwrap_or(Known::FirstNamed) as usize
    }

    pub fn pool(&self) -> Option<&'static Pool> {
        self.known().map_or(self.is_programs().then_some(&Pool::NAMED), Known::pool)
    }

    /// Whether it hands out pieces of what it has taken from its [parent](Self::parent).
    pub fn is_pool(&self) -> bool {
        self.pool().is_some()
    }

    pub fn parent(&self) -> Option<Self> {
        self.pool().map(|pool| Self::of(pool.parent))
    }

    /// Whose pool it is, such as "PyTorch". Any other layer goes by its name.
    pub fn owner(&self) -> &str {
        self.known().and_then(Known::pool).map_or(self.name(), |pool| pool.owner)
    }
}

impl fmt::Display for Layer {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(&self.0)
    }
}
