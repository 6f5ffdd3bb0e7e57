//! What the system knows about this process.

use core::ffi::CStr;
use core::iter::repeat_n;

use gpualloc_account::heap;
use gpualloc_account::map::mix;
use gpualloc_stats::field;
use gpualloc_stats::job::Token;
use gpualloc_stats::layout::{Id, MAX_TEXT_BYTES};
use gpualloc_stats::rank::Rank;
use gpualloc_stats::system_call::{self, retry};
use gpualloc_stats::write::{Identity, StatsFile};
use rustix::fs::{Mode, OFlags};

use super::{host, settings};

/// The variables that change how a framework allocates.
const SETTINGS: [&CStr; 11] = [
    c"PYTORCH_ALLOC_CONF",
    c"PYTORCH_CUDA_ALLOC_CONF",
    c"PYTORCH_NO_CUDA_MEMORY_CACHING",
    c"CUBLAS_WORKSPACE_CONFIG",
    c"TORCH_CUBLAS_WORKSPACE_CACHE",
    c"XLA_CLIENT_MEM_FRACTION",
    c"XLA_PYTHON_CLIENT_ALLOCATOR",
    c"XLA_PYTHON_CLIENT_MEM_FRACTION",
    c"XLA_PYTHON_CLIENT_PREALLOCATE",
    c"TF_FORCE_GPU_ALLOW_GROWTH",
    c"TF_GPU_ALLOCATOR",
];

pub fn make_stats_file(jobs: &'static [u8]) -> Option<StatsFile> {
    let pid = system_call::process_id().ok()?;
    let mut buffer = heap::collect(repeat_n(0, MAX_TEXT_BYTES))?;
    // The fine clock, so that the programs before and after an exec can be put in order.
    let started_ns = host::clock_ns(libc::CLOCK_MONOTONIC);
    let identity = Identity {
        // A pid alone is used again, and kept by exec.
        token: Token(mix(u64::from(pid) << 40, started_ns) | 1),
        pid,
        ppid: system_call::parent_id().unwrap_or(0),
        rank: Rank::from_variables(|name| number(settings::variable(name)?)),
        command: read(c"/proc/self/cmdline", &mut buffer).unwrap_or_default(),
        started_ns,
    };
    StatsFile::create(jobs, &identity).inspect(|stats| _ = record_settings(stats))
}

/// Records the frameworks' variables, so that no setting is advised which is in force already.
fn record_settings(stats: &StatsFile) -> Option<()> {
    let set = SETTINGS.into_iter().filter_map(|name| Some([name.to_bytes(), b"=", settings::variable(name)?, b"\0"]));
    let text = heap::collect(set.flatten().flatten().copied())?;
    stats.set(Id::HEADER, field!(Header.settings), stats.text(&text)?);
    Some(())
}

/// Host memory now, and at its peak.
pub fn resident_bytes() -> Option<(u64, u64)> {
    let mut buffer = [0; 4096];
    gpualloc_stats::status::resident_bytes(read(c"/proc/self/status", &mut buffer)?)
}

fn number(text: &[u8]) -> Option<u32> {
    str::from_utf8(text).ok()?.trim().parse().ok()
}

fn read<'a>(path: &CStr, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    let file = retry(|| rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())).ok()?;
    let length = retry(|| rustix::io::read(&file, &mut *buffer)).ok()?;
    buffer.get(..length)
}
