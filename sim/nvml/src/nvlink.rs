//! NVLinks, and the field values that count their traffic.

use std::time::{SystemTime, UNIX_EPOCH};

use gpualloc_sim_machine::Card;
use nvml_wrapper_sys::bindings::{field_id::*, nvmlFieldValue_t as Field};

use crate::abi::{Error, Outcome, Pointer};
use crate::session::{Handle, Session};

const UNSIGNED_INT: u32 = 1;
const UNSIGNED_LONG_LONG: u32 = 3;

fn links(session: &Session, card: Card) -> u64 {
    session.faults.number("links", card.index).unwrap_or(if session.machine.cards > 1 { 4 } else { 0 })
}

/// The type and the value of a field.
fn value(session: &Session, card: Card, field: &Field) -> Outcome<(u32, u64)> {
    let links = links(session, card);
    let direction = match field.fieldId {
        NVML_FI_DEV_NVLINK_LINK_COUNT => return Ok((UNSIGNED_INT, links)),
        NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX | NVML_FI_DEV_NVLINK_THROUGHPUT_RAW_TX => 1,
        NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX | NVML_FI_DEV_NVLINK_THROUGHPUT_RAW_RX => 2,
        _ => return Err(Error::NotSupported),
    };
    let weight = match field.scopeId {
        u32::MAX if links > 0 => (1..=links).sum(),
        link if u64::from(link) < links => u64::from(link) + 1,
        _ => return Err(Error::NotSupported),
    };
    // Links are idle unless a test asks for them.
    let kib_per_s = if session.faults.has("links", card.index) { 1024 * direction * weight } else { 0 };
    Ok((UNSIGNED_LONG_LONG, (u128::from(kib_per_s) * field.timestamp as u128 / 1_000_000) as u64))
}

export! {
    fn nvmlDeviceGetFieldValues(device: Handle, count: u32, fields: Pointer<Field>) {
        let (mut fields, (session, card)) = (fields, device.open()?);
        let now_ms = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_millis() as i64);
        for field in fields.items(count as usize)? {
            (field.timestamp, field.latencyUsec, field.nvmlReturn) = (now_ms * 1000, 0, 0);
            match value(&session, card, field) {
                Ok(found) => (field.valueType, field.value.ullVal) = found,
                Err(error) => field.nvmlReturn = error as u32,
            }
        }
        Ok(())
    }
    // Any two cards of a machine can reach each other's memory, as the driver says too.
    fn nvmlDeviceGetP2PStatus(one: Handle, other: Handle, _capability: u32, status: Pointer<u32>) {
        one.open().map(drop).and_then(|()| other.open()).and_then(|_| status.put(0))
    }
    fn nvmlDeviceGetNvLinkState(device: Handle, link: u32, active: Pointer<u32>) {
        let (session, card) = device.open()?;
        if u64::from(link) < links(&session, card) { active.put(1) } else { Err(Error::NotSupported) }
    }
}
