//! A survey for Prometheus, and the server that hands it out.

mod exposition;
mod server;

pub use exposition::render;
pub use server::{DEFAULT_PORT, parse_address, serve};
