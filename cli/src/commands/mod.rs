//! One file per command: its flags, and the wiring of the parts that do its work.

pub mod arguments;
pub mod completions;
pub mod cuda_order;
pub mod devices;
pub mod diff;
pub mod doctor;
pub mod fit;
mod gates;
pub mod metrics;
mod outputs;
pub mod pick;
pub mod queue;
pub mod report;
pub mod run;
pub mod stats;
pub mod top;
