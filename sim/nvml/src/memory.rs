//! The memory of a device, and the processes that hold it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use gpualloc_sim_machine::{Card, Holder, MAX_CARDS};
use nvml_wrapper_sys::bindings::nvmlMemory_v2_t as Memory;

use crate::abi::{Error, Outcome, Pointer};
use crate::session::{Handle, Session};

const MEMORY_V2: u32 = 0x0200_0028;
const ADDRESSING_MODE_V1: u32 = 0x0100_0008;
const ADDRESSING_MODE_ATS: u32 = 2;

/// Above the kernel's highest PID.
const FIRST_NEWCOMER_PID: u32 = 5_000_000;

static LISTINGS: [AtomicU64; MAX_CARDS] = [const { AtomicU64::new(0) }; MAX_CARDS];

/// Under MIG, only a privileged caller may ask about the whole card.
fn open_for_memory(device: Handle) -> Outcome<(Session, Card)> {
    let (session, card) = device.open()?;
    let is_parent = card.instance.is_none() && session.faults.instances(card.index) > 0;
    if is_parent { Err(Error::NoPermission) } else { Ok((session, card)) }
}

fn memory(device: Handle) -> Outcome<Memory> {
    let (Session { machine, ledger, faults }, card) = open_for_memory(device)?;
    if machine.description.shares_host_memory || faults.has("no-memory", card.index) {
        return Err(Error::NotSupported);
    }
    let (total, reserved) = (machine.total_bytes(card, &faults), machine.reserved_bytes(card, &faults));
    let taken = ledger.used_bytes(card) + machine.unavailable_bytes(card, &faults);
    Ok(Memory { version: MEMORY_V2, total, reserved, free: total.saturating_sub(taken), used: taken - reserved })
}

fn holders(session: &Session, card: Card) -> Vec<Holder> {
    let fault = |name| session.faults.number(name, card.index).unwrap_or(0);
    let mut holders = session.ledger.holders(card);
    for holder in &mut holders {
        holder.pid = if session.faults.has("pid-1", card.index) { 1 } else { holder.pid + fault("pid-offset") as u32 };
    }
    let newcomers = (LISTINGS[card.index].fetch_add(1, Relaxed) * fault("growing-list")).min(fault("growing-list") * 3);
    let newcomers = (0..newcomers as u32).map(|number| (FIRST_NEWCOMER_PID + number, 0));
    let made_up = session.faults.processes(card.index).into_iter().chain(newcomers);
    holders.extend(made_up.map(|(pid, bytes)| Holder { pid, instance: card.instance, bytes }));
    holders
}

fn list(version: u64, compute: bool, device: Handle, mut count: Pointer<u32>, mut records: Pointer<u8>) -> Outcome {
    let (session, card) = open_for_memory(device)?;
    let faults = &session.faults;
    if faults.number("process-api", card.index).is_some_and(|newest| newest < version) {
        return Err(Error::FunctionNotFound);
    }
    crate::cost::of_listing(faults, card.index);
    let holders = if compute { holders(&session, card) } else { Vec::new() };
    let room = std::mem::replace(count.item()?, holders.len() as u32) as usize;
    if holders.len() > room {
        return Err(Error::InsufficientSize);
    }
    if holders.is_empty() {
        return Ok(());
    }
    let record_bytes = if version == 1 { 16 } else { faults.number("record-bytes", card.index).unwrap_or(24) as usize };
    for (record, holder) in records.items(holders.len() * record_bytes)?.chunks_mut(record_bytes).zip(holders) {
        let bytes = if faults.has("no-process-memory", card.index) { u64::MAX } else { holder.bytes };
        let words = [holder.pid.into(), bytes, holder.instance.map_or(u64::MAX, u64::from), 0];
        for (place, byte) in record.iter_mut().zip(words.into_iter().flat_map(u64::to_ne_bytes)) {
            *place = byte;
        }
    }
    Ok(())
}

macro_rules! listings {
    ($($name:ident: $version:literal, $compute:literal;)*) => {
        export! {$(
            fn $name(device: Handle, count: Pointer<u32>, records: Pointer<u8>) {
                list($version, $compute, device, count, records)
            }
        )*}
    };
}

listings! {
    nvmlDeviceGetComputeRunningProcesses: 1, true;
    nvmlDeviceGetComputeRunningProcesses_v2: 2, true;
    nvmlDeviceGetComputeRunningProcesses_v3: 3, true;
    nvmlDeviceGetGraphicsRunningProcesses: 1, false;
    nvmlDeviceGetGraphicsRunningProcesses_v2: 2, false;
    nvmlDeviceGetGraphicsRunningProcesses_v3: 3, false;
    nvmlDeviceGetMPSComputeRunningProcesses: 1, false;
    nvmlDeviceGetMPSComputeRunningProcesses_v2: 2, false;
    nvmlDeviceGetMPSComputeRunningProcesses_v3: 3, false;
}

export! {
    fn nvmlDeviceGetAddressingMode(device: Handle, answer: Pointer<[u32; 2]>) {
        let (mut answer, (session, _)) = (answer, device.open()?);
        let [version, mode] = answer.item()?;
        if *version != ADDRESSING_MODE_V1 {
            return Err(Error::VersionMismatch);
        }
        *mode = if session.machine.description.shares_host_memory { ADDRESSING_MODE_ATS } else { 0 };
        Ok(())
    }
    fn nvmlDeviceGetMemoryInfo(device: Handle, answer: Pointer<[u64; 3]>) {
        let memory = memory(device)?;
        answer.put([memory.total, memory.free, memory.used + memory.reserved])
    }
    fn nvmlDeviceGetMemoryInfo_v2(device: Handle, answer: Pointer<Memory>) {
        let (mut answer, (session, card)) = (answer, device.open()?);
        if session.faults.has("no-memory-v2", card.index) {
            return Err(Error::FunctionNotFound);
        }
        if answer.item()?.version != MEMORY_V2 {
            return Err(Error::VersionMismatch);
        }
        answer.put(memory(device)?)
    }
}
