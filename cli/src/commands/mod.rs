//! One file per command: its flags, and the wiring of the parts that do its work. `gates`, `outputs` and `pattern`
//! are flags that several share.

pub mod arguments;
mod completions;
mod devices;
mod diff;
mod doctor;
mod fit;
mod gates;
mod metrics;
mod outputs;
mod overwrite;
mod pattern;
mod pick;
mod queue;
mod report;
mod run;
mod stats;
mod top;
