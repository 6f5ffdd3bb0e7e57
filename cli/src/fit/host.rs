//! Keeps a try from taking the host down.

use std::fs;
use std::path::Path;

use procfs::process::Process;
use procfs::{Current, Meminfo};

use crate::system::pids;

/// A program can take this much between two looks.
const RESERVE_BYTES: u64 = 512 << 20;

/// What the try holds, if the host or its container is about to run out and ending the try would help.
pub fn exhausting_bytes() -> Option<u64> {
    let available = Meminfo::current().ok().and_then(|memory| memory.mem_available);
    let left_bytes = available.into_iter().chain(left_in_groups()).min().filter(|&bytes| bytes < RESERVE_BYTES)?;
    let held = |pid: u32| Process::new(pid as i32).and_then(|process| process.status()).ok()?.rssanon;
    Some(pids::own_descendants().into_iter().filter_map(held).sum::<u64>() << 10).filter(|&bytes| bytes > left_bytes)
}

/// Under the limits of this process's control group and of those above it. Cached files give way, so they count as left.
fn left_in_groups() -> Option<u64> {
    let groups = Process::myself().and_then(|process| process.cgroups()).ok()?;
    let own = groups.into_iter().find(|group| group.hierarchy == 0)?.pathname;
    let left = |group: &Path| {
        let read = |name| fs::read_to_string(Path::new("/sys/fs/cgroup").join(group).join(name)).ok();
        let limit: u64 = read("memory.max")?.trim().parse().ok()?;
        let stat = read("memory.stat")?;
        let held = stat.lines().filter_map(|line| line.strip_prefix("anon ").or(line.strip_prefix("shmem ")));
        Some(limit.saturating_sub(held.filter_map(|bytes| bytes.parse::<u64>().ok()).sum()))
    };
    Path::new(own.trim_start_matches('/')).ancestors().filter_map(left).min()
}
