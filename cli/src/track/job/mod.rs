//! A tracked job: its folder of segments, and the way from there to a report.

mod background;
mod cells;
mod clock;
mod convert;
mod descendants;
mod ended;
mod fold;
mod folder;
mod live;
mod member;
mod monitor;
mod sampler;
mod samples;
mod server;
mod sources;
mod symbols;
mod untracked;

use std::ffi::OsString;
use std::process;

pub use background::Background;
pub use descendants::adopt_orphans;
pub use folder::Folder;
use gpualloc_report::Timestamp;
pub use live::{Live, categories_on, list, reports_on};
pub use monitor::{Detail, Monitor};
use serde::{Deserialize, Serialize};

/// The file that is loaded into each of a job's processes.
pub const TRACKER_LIBRARY: &str = "libgpualloc_interpose.so";

/// What is known of a job when it starts.
#[derive(Clone, Serialize, Deserialize)]
pub struct Description {
    pub run_id: String,
    pub command: Vec<String>,
    pub host: String,
    pub simulated: bool,
    /// Of its `gpualloc run`.
    pub pid: u32,
    started_at: Timestamp,
    /// The same instant on the segments' clock.
    started_ns: u64,
}

impl Description {
    pub fn starting_now(command: &[OsString], simulated: bool) -> Self {
        Self {
            run_id: format!("{:032x}", fastrand::u128(..) ^ Timestamp::now().since_1970().as_nanos()),
            command: command.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
            host: host(),
            simulated,
            pid: process::id(),
            started_at: Timestamp::now(),
            started_ns: clock::now_ns(),
        }
    }

    /// Since the start, to the millisecond.
    fn seconds(&self, at_ns: u64) -> f64 {
        (at_ns.saturating_sub(self.started_ns) / 1_000_000) as f64 / 1000.0
    }
}

pub fn host() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
