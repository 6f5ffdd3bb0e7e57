//! What a report means, in sentences. The summary and the page lay out the same ones.

mod advice;
mod balance;
mod failure;
mod leaks;
mod warnings;

pub use advice::advice;
pub use balance::{balance, breakdown_terms, shared_devices};
pub use failure::OutOfMemory;
pub use leaks::{leaks, left_in_opaque_pools, tensors_held_at_exit};
pub use warnings::warnings;
