//! Host memory, as `/proc/PID/status` gives it. A process reads its own as it exits, and gpualloc reads it until then.

/// Resident now, and at most. gVisor keeps no peak, so there both are the present figure.
pub fn resident_bytes(status: &[u8]) -> Option<(u64, u64)> {
    let bytes = |label: &[u8]| {
        let value = status.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(label))?;
        str::from_utf8(value.strip_suffix(b"kB")?).ok()?.trim().parse::<u64>().ok()?.checked_mul(1024)
    };
    let now = bytes(b"VmRSS:")?;
    Some((now, bytes(b"VmHWM:").unwrap_or(now)))
}
