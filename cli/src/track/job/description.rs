//! What is known of a job when it starts.

use std::ffi::OsString;
use std::process;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::clock;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Description {
    pub run_id: String,
    pub command: Vec<String>,
    pub host: String,
    pub simulated: bool,
    /// Of its `gpualloc run`.
    pub pid: u32,
    pub(super) started_at: Timestamp,
    /// The same instant on the stats files' clock.
    pub(super) started_ns: u64,
}

impl Description {
    pub fn starting_now(command: &[OsString], simulated: bool) -> Self {
        Self {
            run_id: format!("{:032x}", fastrand::u128(..) ^ Timestamp::now().as_nanosecond() as u128),
            command: command.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
            host: host(),
            simulated,
            pid: process::id(),
            started_at: Timestamp::now(),
            started_ns: clock::now_ns(),
        }
    }

    /// Since the start, to the millisecond.
    pub(super) fn seconds(&self, at_ns: u64) -> f64 {
        (at_ns.saturating_sub(self.started_ns) / 1_000_000) as f64 / 1000.0
    }
}

pub fn host() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
