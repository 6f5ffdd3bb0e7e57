//! The report: the one value from which every output is made.

mod layer;
mod model;
#[cfg(test)]
mod schema;

pub use layer::Layer;
pub use model::*;
