//! The report: the one value from which every output is made.

mod json;
mod label;
mod layer;
mod model;
#[cfg(test)]
mod schema;
mod view;

pub use json::{read, read_all, to_json};
pub use label::Label;
pub use layer::Layer;
pub use model::*;
pub use view::{Placed, total};
