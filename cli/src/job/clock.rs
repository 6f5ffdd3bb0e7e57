//! The clock on which segments count, and the one that bounds the cost of watching them.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

pub fn now_ns() -> u64 {
    read(ClockId::MonotonicCoarse).as_nanos() as u64
}

/// Of all of gpualloc's threads.
pub fn cpu_time() -> Duration {
    read(ClockId::ProcessCPUTime)
}

fn read(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap_or_default()
}
