//! What frameworks hand out from their pools: one file and one layer each.

pub mod ggml;
pub mod jax;
pub mod named;
pub mod steps;
pub mod tensorflow;
pub mod torch;
