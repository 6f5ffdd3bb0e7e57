//! The saved format: its types, its JSON, and the figures that follow directly from it.

mod json;
mod layer;
#[cfg(test)]
mod schema;
mod types;
mod unfreed;
mod view;

pub use json::{is_saved_at, read, read_many, to_json};
pub use layer::Layer;
pub use types::*;
pub use view::{Placed, total};
