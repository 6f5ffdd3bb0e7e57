//! NVLinks, and the field values that count their traffic.

use std::time::{SystemTime, UNIX_EPOCH};

use gpualloc_sim_machine::Card;

use crate::abi::{Error, Outcome, Pointer};
use crate::session::{Handle, Session};

const LINK_COUNT: u32 = 91;
const PAYLOAD_TX_KIB: u32 = 138;
const PAYLOAD_RX_KIB: u32 = 139;
const RAW_TX_KIB: u32 = 140;
const RAW_RX_KIB: u32 = 141;

const UNSIGNED_INT: u32 = 1;
const UNSIGNED_LONG_LONG: u32 = 3;

#[repr(C)]
struct Field {
    id: u32,
    scope: u32,
    timestamp_us: u64,
    latency_us: u64,
    value_type: u32,
    code: u32,
    value: u64,
}

fn links(session: &Session, card: Card) -> u64 {
    session.faults.number("links", card.index).unwrap_or(if session.machine.cards > 1 { 4 } else { 0 })
}

/// The type and the value of a field.
fn value(session: &Session, card: Card, field: &Field) -> Outcome<(u32, u64)> {
    let links = links(session, card);
    let direction = match field.id {
        LINK_COUNT => return Ok((UNSIGNED_INT, links)),
        PAYLOAD_TX_KIB | RAW_TX_KIB => 1,
        PAYLOAD_RX_KIB | RAW_RX_KIB => 2,
        _ => return Err(Error::NotSupported),
    };
    let weight = match field.scope {
        u32::MAX if links > 0 => (1..=links).sum(),
        link if u64::from(link) < links => u64::from(link) + 1,
        _ => return Err(Error::NotSupported),
    };
    // Links are idle unless a test asks for them.
    let kib_per_s = if session.faults.has("links", card.index) { 1024 * direction * weight } else { 0 };
    Ok((UNSIGNED_LONG_LONG, (u128::from(kib_per_s) * u128::from(field.timestamp_us) / 1_000_000) as u64))
}

export! {
    fn nvmlDeviceGetFieldValues(device: Handle, count: u32, fields: Pointer<Field>) {
        let (mut fields, (session, card)) = (fields, device.open()?);
        let now_ms = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_millis() as u64);
        for field in fields.items(count as usize)? {
            (field.timestamp_us, field.latency_us, field.code) = (now_ms * 1000, 0, 0);
            match value(&session, card, field) {
                Ok(found) => (field.value_type, field.value) = found,
                Err(error) => field.code = error as u32,
            }
        }
        Ok(())
    }
    fn nvmlDeviceGetNvLinkState(device: Handle, link: u32, active: Pointer<u32>) {
        let (session, card) = device.open()?;
        if u64::from(link) < links(&session, card) { active.put(1) } else { Err(Error::NotSupported) }
    }
}
