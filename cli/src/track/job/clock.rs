//! The clock on which stats files count, and the one that bounds the cost of watching them.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

pub fn now_ns() -> u64 {
    read(ClockId::MonotonicCoarse).as_nanos() as u64
}

/// The processor time of the calling thread.
pub fn thread_time() -> Duration {
    read(ClockId::ThreadCPUTime)
}

/// The processor time that some repeated work takes. One costly repetition, such as the first, does not count.
#[derive(Default)]
pub struct Cost([Duration; 2]);

impl Cost {
    pub fn add(&mut self, latest: Duration) {
        self.0 = [self.0[1], latest];
    }

    pub fn usual(&self) -> Duration {
        self.0[0].min(self.0[1])
    }
}

fn read(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap_or_default()
}
