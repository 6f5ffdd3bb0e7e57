//! The report: the one value from which every output is made.

pub mod diff;
mod holdings;
mod json;
mod label;
mod layer;
mod merge;
mod model;
#[cfg(test)]
mod schema;
mod unfreed;
mod view;

pub use holdings::Holding;
pub use json::{is_saved_at, read, read_many, to_json};
pub use label::{Label, is_users};
pub use layer::Layer;
pub use merge::merge;
pub use model::*;
pub use view::{Placed, total};
