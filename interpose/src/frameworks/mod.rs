//! What frameworks hand out from their pools: one file and one layer each.

pub mod jax;
mod pjrt;
pub mod tensorflow;
pub mod torch;

/// What they keep for each process.
#[derive(Default)]
pub struct Frameworks {
    jax: jax::Clients,
    tensorflow: tensorflow::Allocators,
}
