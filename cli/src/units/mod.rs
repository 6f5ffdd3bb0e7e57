//! Quantities as people type and read them.

mod size;

pub use size::Size;
