//! The machine's GPUs and who uses them: reading them, showing them, and choosing among them.

pub mod choice;
pub mod metrics;
pub mod nvml;
pub mod queue;
pub mod survey;
pub mod top;
