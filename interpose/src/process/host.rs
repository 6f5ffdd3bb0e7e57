//! Answers the counting's questions about the machine and the calling thread.

use alloc::vec::Vec;

use gpualloc_account::{DeviceProperties, Host, Ordinal, heap};
use gpualloc_stats::system_call::{self, check, retry};
use gpualloc_stats::write::StatsFile;

use super::settings;
use crate::driver;
use crate::stack::python;

pub struct System;

impl Host for System {
    /// The coarse clock costs a few nanoseconds and ticks every few milliseconds.
    fn now_ns(&self) -> u64 {
        clock_ns(libc::CLOCK_MONOTONIC_COARSE)
    }

    fn precise_ns(&self) -> u64 {
        clock_ns(libc::CLOCK_MONOTONIC)
    }

    fn device(&self, ordinal: Ordinal) -> Option<DeviceProperties> {
        driver::properties(ordinal)
    }

    fn free_bytes(&self, ordinal: Ordinal) -> Option<u64> {
        driver::free_bytes(ordinal)
    }

    fn thread(&self, stats: &StatsFile) -> Option<(u32, Vec<u8>)> {
        if settings::get()?.stacks {
            python::detect(stats);
        }
        let mut system = [0u8; 16];
        // SAFETY: the kernel writes at most 16 bytes.
        let _ = retry(|| check(unsafe { libc::prctl(libc::PR_GET_NAME, system.as_mut_ptr()) }.into()));
        let name = python::thread_name().or_else(|| heap::collect(system.into_iter().take_while(|&byte| byte != 0)))?;
        Some((system_call::thread_id().ok()?, name))
    }
}

pub fn clock_ns(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes to the variable above.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
