//! The saved format: its types, its JSON, and the figures that follow directly from it.

mod contents;
mod evidence;
mod json;
mod layer;
mod open;
#[cfg(test)]
mod schema;
mod timestamp;
mod types;
mod unfreed;
mod view;

pub use contents::*;
pub use evidence::*;
pub use gpualloc_model::{Category, Cause, Phase, WarningCode};
pub use json::{is_saved_at, read, read_many, write};
pub use layer::Layer;
pub use open::Open;
pub use timestamp::Timestamp;
pub use types::*;
pub use view::{Placed, total};
