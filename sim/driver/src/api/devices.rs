//! What a device is. Its limits follow from its compute capability; its clocks and caches are an A100's.

use gpualloc_sim_machine::Description;

use crate::abi::{Error, Outcome, Pointer, require};
use crate::state::device::{Device, device, driver};

const ATTRIBUTES: std::ops::Range<u32> = 1..162;

/// A multiprocessor's resident threads and blocks, and its shared memory in KiB, from the CUDA programming guide.
fn limits(capability: [i32; 2]) -> [i32; 3] {
    match capability {
        [7, 0] => [2048, 32, 96],
        [7, _] => [1024, 16, 64],
        [8, 0] => [2048, 32, 164],
        [8, 6] => [1536, 16, 100],
        [9 | 10, _] => [2048, 32, 228],
        _ => [1536, 24, 100],
    }
}

/// By `CUdevice_attribute`. What is not listed is absent or does not matter.
fn attribute(device: &Device, cards: &Description, attribute: u32) -> i32 {
    let ([major, minor], [threads, blocks, shared_kib]) = (cards.capability, limits(cards.capability));
    let kept_kib = i32::from(major >= 8);
    match attribute {
        1..=3 => 1024,        // threads in a block, and its x and y
        4 => 64,              // a block's z
        5 | 11 => i32::MAX,   // a grid's x; pitch
        6 | 7 => 65535,       // a grid's y and z
        8 => 48 << 10,        // shared memory of a block
        9 | 12 | 82 => 65536, // constant memory; registers
        10 => 32,             // warp
        13 => 1_410_000,      // clock, in kHz
        14 | 51 => 512,       // texture alignment
        16 => cards.multiprocessors,
        18 => cards.shares_host_memory.into(), // integrated
        33 => device.card.pci_bus() as i32,
        36 => 1_593_000, // memory clock, in kHz
        37 => 5120,      // memory bus, in bits
        38 => 40 << 20,  // L2 cache
        39 => threads,
        40 => 3, // copy engines
        75 => major,
        76 => minor,
        81 => shared_kib << 10,
        97 => (shared_kib - kept_kib) << 10, // shared memory that a block may opt in to
        106 => blocks,
        111 => kept_kib << 10,        // shared memory that the driver keeps in a block
        120 => i32::from(major >= 9), // clusters
        131 | 134 => -1,              // NUMA nodes
        // Overlap, mapped host memory, concurrent kernels, unified addresses, priorities, caches and managed memory.
        15 | 19 | 31 | 41 | 78..=80 | 83 | 89..=91 => 1,
        // Cooperative launch, registration, virtual memory, descriptors, arrays, pools and stream writes.
        95 | 99 | 102 | 103 | 112 | 115 | 119 | 121 | 122 | 141 | 142 | 144 | 145 => 1,
        _ => 0,
    }
}

fn are_peers(one: i32, other: i32) -> Outcome<i32> {
    Ok((device(one)?.ordinal != device(other)?.ordinal).into())
}

export! {
    fn cuDeviceGetCount @ 2000 (count: Pointer<i32>) { count.put(driver()?.devices.len() as i32) }
    fn cuDeviceGet @ 2000 (handle: Pointer<i32>, ordinal: i32) { handle.put(device(ordinal)?.ordinal) }
    fn cuDeviceGetName @ 2000 (text: Pointer<u8>, room: i32, ordinal: i32) {
        let suffix = if device(ordinal)?.card.instance.is_some() { " MIG" } else { "" };
        text.put_text(room.max(0) as usize, [driver()?.machine.name(), suffix].concat().as_bytes())
    }
    fn cuDeviceGetUuid @ 9020 (uuid: Pointer<[u8; 16]>, ordinal: i32) {
        uuid.put(driver()?.machine.uuid(gpualloc_sim_machine::Card::whole(device(ordinal)?.card.index)))
    }
    fn cuDeviceGetUuid_v2 @ 11040 (uuid: Pointer<[u8; 16]>, ordinal: i32) {
        uuid.put(driver()?.machine.uuid(device(ordinal)?.card))
    }
    fn cuDeviceTotalMem @ 2000 (bytes: Pointer<u32>, ordinal: i32) {
        bytes.put(device(ordinal)?.total_bytes.try_into().unwrap_or(u32::MAX))
    }
    fn cuDeviceTotalMem_v2 @ 3020 (bytes: Pointer<u64>, ordinal: i32) { bytes.put(device(ordinal)?.total_bytes) }
    fn cuDeviceGetAttribute @ 2000 (value: Pointer<i32>, which: u32, ordinal: i32) {
        let device = device(ordinal)?;
        require(ATTRIBUTES.contains(&which))?;
        value.put(attribute(device, &driver()?.machine.description, which))
    }
    fn cuDeviceComputeCapability @ 2000 (major: Pointer<i32>, minor: Pointer<i32>, ordinal: i32) {
        let capability = device(ordinal).and(driver())?.machine.description.capability;
        major.put(capability[0]).and(minor.put(capability[1]))
    }
    fn cuDeviceGetPCIBusId @ 4010 (text: Pointer<u8>, room: i32, ordinal: i32) {
        text.put_text(room.max(0) as usize, format!("0000:{:02X}:00.0", device(ordinal)?.card.pci_bus()).as_bytes())
    }
    fn cuDeviceGetByPCIBusId @ 4010 (handle: Pointer<i32>, address: Pointer<u8>) {
        let address = address.text()?;
        handle.put(driver()?.devices.iter().find(|device| device.card.is_at(address)).ok_or(Error::InvalidDevice)?.ordinal)
    }
    fn cuDeviceCanAccessPeer @ 4000 (answer: Pointer<i32>, one: i32, other: i32) { answer.put(are_peers(one, other)?) }
    fn cuDeviceGetP2PAttribute @ 8000 (value: Pointer<i32>, _which: u32, one: i32, other: i32) {
        value.put(are_peers(one, other)?)
    }
}
