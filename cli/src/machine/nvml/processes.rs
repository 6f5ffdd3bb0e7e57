//! The processes on a card.
//!
//! Some releases of driver 535 write 32-byte records through the call that is declared with 24-byte ones. The
//! wrapper's calls would overrun there, so this leaves room for any size and measures what was written.

use std::collections::HashSet;

use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper_sys::bindings::{nvmlDevice_t, nvmlReturn_t};

use crate::system::pids;

/// Every form of the record starts with a word that holds the PID and one that holds the bytes.
const SHORTEST_RECORD_WORDS: usize = 2;
const LONGEST_RECORD_WORDS: usize = 8;
const UNWRITTEN: u64 = 0xa5a5_a5a5_a5a5_a5a5;

/// Room for this many times the expected records. It also tells a cleared buffer from a full one.
const SPARE: usize = 8;
const MOST_RECORDS: usize = 1 << 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GpuProcess {
    /// In a container this may be the host's number.
    pub pid: u32,
    pub used_bytes: Option<u64>,
    /// False for one that only draws, such as a display server.
    pub compute: bool,
}

/// Every form of the call, whatever record it is declared with.
type List<Record> = unsafe extern "C" fn(nvmlDevice_t, *mut u32, *mut Record) -> nvmlReturn_t;

/// Lists with the newest of these calls that the driver has.
macro_rules! newest {
    ($device:expr, $compute:expr, $($call:ident),+) => {{
        let mut listed = Err(NvmlError::FunctionNotFound);
        $(if matches!(listed, Err(NvmlError::FunctionNotFound | NvmlError::FailedToLoadSymbol(_))) {
            listed = nvml_sym($device.nvml().lib().$call.as_ref()).and_then(|call| list($device, *call, $compute));
        })+
        listed
    }};
}

pub(super) fn read(device: &Device) -> Result<Vec<GpuProcess>, NvmlError> {
    let mut processes = newest!(
        device,
        true,
        nvmlDeviceGetComputeRunningProcesses_v3,
        nvmlDeviceGetComputeRunningProcesses_v2,
        nvmlDeviceGetComputeRunningProcesses
    )?;
    let through_mps = newest!(device, true, nvmlDeviceGetMPSComputeRunningProcesses_v3);
    let drawing =
        newest!(device, false, nvmlDeviceGetGraphicsRunningProcesses_v3, nvmlDeviceGetGraphicsRunningProcesses_v2);
    let listed: HashSet<u32> = processes.iter().map(|process| process.pid).collect();
    // One that computes and draws is in both lists, with the same memory.
    processes.extend([through_mps, drawing].into_iter().flatten().flatten().filter(|new| !listed.contains(&new.pid)));
    // gVisor makes all calls to the driver from one process of its own, so NVML gives that one's PID for every row.
    let only_pid_1 = !processes.is_empty() && processes.iter().all(|process| process.pid == 1);
    if only_pid_1 && (processes.len() > 1 || pids::in_gvisor()) {
        return Err(NvmlError::NotSupported);
    }
    Ok(processes)
}

fn list<Record>(device: &Device, call: List<Record>, compute: bool) -> Result<Vec<GpuProcess>, NvmlError> {
    let mut room = 16 * SPARE;
    while room <= MOST_RECORDS * SPARE {
        let mut words = vec![UNWRITTEN; room * LONGEST_RECORD_WORDS];
        let mut count = room as u32;
        // SAFETY: the handle is live, and the buffer is aligned and holds `count` records of any known size.
        let outcome = nvml_try(unsafe { call(device.handle(), &mut count, words.as_mut_ptr().cast()) });
        let count = count as usize;
        match outcome {
            Ok(()) if count * SPARE <= room => return Ok(decode(&words, count, compute)),
            // The list can grow again before the next call.
            Ok(()) | Err(NvmlError::InsufficientSize(_)) => room = (count * SPARE).max(room) * 2,
            Err(error) => return Err(error),
        }
    }
    Err(NvmlError::InsufficientSize(None))
}

fn decode(words: &[u64], count: usize, compute: bool) -> Vec<GpuProcess> {
    let written = words.iter().rposition(|&word| word != UNWRITTEN).map_or(0, |last| last + 1);
    let cleared_all = written > count * LONGEST_RECORD_WORDS;
    let records = if cleared_all { words.len() / LONGEST_RECORD_WORDS } else { count.max(1) };
    let record_words = written.div_ceil(records).max(SHORTEST_RECORD_WORDS);
    let process = |record: &[u64]| GpuProcess { pid: record[0] as u32, used_bytes: known(record[1]), compute };
    words.chunks_exact(record_words).take(count).map(process).collect()
}

/// NVML writes all ones for a figure that it does not have.
pub(super) fn known(value: u64) -> Option<u64> {
    (value != u64::MAX).then_some(value)
}

/// None unless each one's figure is known.
pub fn total_bytes(processes: &[GpuProcess]) -> Option<u64> {
    processes.iter().try_fold(0u64, |sum, one| sum.checked_add(one.used_bytes?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_of_any_size_are_read_however_the_driver_fills_the_buffer() {
        let room = 16 * SPARE;
        for (size, filled, cleared) in [(2, 2, 0), (3, 3, 0), (4, 4, 0), (4, 3, 0), (3, 3, room), (4, 4, room)] {
            for count in 0..=16 {
                let mut words = vec![UNWRITTEN; room * LONGEST_RECORD_WORDS];
                words[..cleared * size].fill(0);
                let expected: Vec<_> = (1..=count)
                    .map(|n| GpuProcess { pid: n, used_bytes: Some(u64::from(n) << 20), compute: true })
                    .collect();
                for (record, process) in words.chunks_mut(size).zip(&expected) {
                    let padded_pid = UNWRITTEN << 32 | u64::from(process.pid);
                    let fields = [padded_pid, process.used_bytes.unwrap(), u64::MAX, 0];
                    record[..filled].copy_from_slice(&fields[..filled]);
                }
                assert_eq!(decode(&words, count as usize, true), expected, "{count} records of {size} words");
            }
        }
    }
}
