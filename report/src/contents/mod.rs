//! What the memory is, in words and sums: by category and by module.

mod modules;
mod remarks;

pub use modules::{Branch, branches};
pub use remarks::remark;
