//! What a device is, where it sits and whether it is busy.

use crate::abi::{Error, Outcome, Pointer, put_text};
use crate::session::Handle;

#[repr(C)]
struct PciInfo {
    legacy_address: [u8; 16],
    domain: u32,
    bus: u32,
    device: u32,
    device_id: u32,
    subsystem_id: u32,
    address: [u8; 32],
}

fn padded<const N: usize>(text: String) -> [u8; N] {
    std::array::from_fn(|at| text.as_bytes().get(at).copied().unwrap_or(0))
}

fn constant(device: Handle, answer: Pointer<u32>, value: u32) -> Outcome {
    device.open().and_then(|_| answer.put(value))
}

export! {
    fn nvmlDeviceGetName(device: Handle, text: Pointer<u8>, room: u32) {
        let (session, card) = device.open()?;
        let name = session.faults.text("name", card.index).unwrap_or(session.machine.name().as_bytes());
        put_text(text, room, [name, if card.instance.is_some() { b" MIG" } else { b"" }].concat())
    }
    fn nvmlDeviceGetUUID(device: Handle, text: Pointer<u8>, room: u32) {
        let (session, card) = device.open()?;
        put_text(text, room, session.machine.uuid_text(card))
    }
    fn nvmlDeviceGetIndex(device: Handle, index: Pointer<u32>) {
        let (_, card) = device.open()?;
        index.put(card.instance.unwrap_or(card.index as u32))
    }
    fn nvmlDeviceGetMinorNumber(device: Handle, minor: Pointer<u32>) { minor.put(device.open()?.1.index as u32) }
    fn nvmlDeviceGetPciInfo_v3(device: Handle, info: Pointer<PciInfo>) {
        let bus = device.open()?.1.pci_bus();
        info.put(PciInfo {
            legacy_address: padded(format!("0000:{bus:02X}:00.0")),
            domain: 0,
            bus,
            device: 0,
            device_id: 0x10de,
            subsystem_id: 0,
            address: padded(format!("00000000:{bus:02X}:00.0")),
        })
    }
    fn nvmlDeviceGetCudaComputeCapability(device: Handle, major: Pointer<u32>, minor: Pointer<u32>) {
        let capability = device.open()?.0.machine.description.capability;
        major.put(capability[0] as u32).and(minor.put(capability[1] as u32))
    }
    fn nvmlDeviceGetComputeMode(device: Handle, mode: Pointer<u32>) { constant(device, mode, 0) }
    fn nvmlDeviceGetCurrPcieLinkGeneration(device: Handle, generation: Pointer<u32>) { constant(device, generation, 4) }
    fn nvmlDeviceGetCurrPcieLinkWidth(device: Handle, width: Pointer<u32>) { constant(device, width, 16) }

    fn nvmlDeviceGetUtilizationRates(device: Handle, percents: Pointer<[u32; 2]>) {
        let (session, card) = device.open()?;
        if session.faults.instances(card.index) > 0 {
            return Err(Error::NotSupported);
        }
        let seen = if session.ledger.is_busy(card) { 100 } else { 0 };
        percents.put([session.faults.number("utilization", card.index).unwrap_or(seen) as u32, 0])
    }
    // After the version word come the cluster's UUID, a status, a clique and the state: all zero without a fabric.
    fn nvmlDeviceGetGpuFabricInfoV(device: Handle, info: Pointer<[u32; 8]>) {
        let mut info = info;
        device.open()?;
        info.item()?[1..].fill(0);
        Ok(())
    }
}
