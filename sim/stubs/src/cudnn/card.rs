//! Describes the simulated card as cuDNN describes a real one.

use gpualloc_sim_machine::{CUDA_VERSION, call_driver};
use serde_json::json;

/// The cards of a machine are all alike, so it is the first.
pub fn describe() -> String {
    let attribute = |which: u32| {
        let mut value = 0i32;
        call_driver!(cuDeviceGetAttribute(&raw mut value, which, 0i32));
        value
    };
    let (mut total_bytes, mut name) = (0u64, [0u8; 256]);
    call_driver!(cuDeviceTotalMem_v2(&raw mut total_bytes, 0i32));
    call_driver!(cuDeviceGetName(name.as_mut_ptr(), name.len() as i32, 0i32));
    // The numbers are those of `CUdevice_attribute`.
    json!({
        "deviceName": String::from_utf8_lossy(&name).trim_end_matches('\0'),
        "deviceVer": attribute(75) * 100 + attribute(76) * 10,
        "driverVer": CUDA_VERSION,
        "totalGlobalMem": total_bytes,
        "multiProcessorCount": attribute(16),
        "warpSize": attribute(10),
        "maxSharedMemoryPerBlock": attribute(8),
        "maxSharedMemoryPerBlockOptin": attribute(97),
        "oversizedSharedMemoryPerBlock": 0,
        "reservedSharedMemoryPerBlock": attribute(111),
        "maxRegistersPerSM": attribute(82),
        "regsPerBlock": attribute(12),
        "maxCtasPerSM": attribute(106),
        "maxThreadsPerBlock": attribute(1),
        "maxThreadsPerSM": attribute(39),
        "maxBlockSize": ([2, 3, 4].map(attribute)),
        "maxGridSize": ([5, 6, 7].map(attribute)),
        "smClockRateKHz": attribute(13),
        "memClockRateKHz": attribute(36),
        "memoryBusWidth": attribute(37),
        "l2CacheSize": attribute(38),
        "supportCoopLaunch": attribute(95),
        "pciDeviceId": 0,
        "cudaDeviceId": 0,
        "isTccDriver": 0,
    })
    .to_string()
}
