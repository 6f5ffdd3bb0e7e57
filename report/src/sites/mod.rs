//! Call sites as people think of them: named after a line of their own code.

mod holdings;
mod label;

pub use holdings::Holding;
pub use label::{Label, is_users};
