//! Virtual memory management: physical memory lives while a handle or a mapping refers to it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::charge::{self, Charge, Kind, Resident};
use super::device::{self, Device};
use super::handles::Handles;
use super::heap::{Arena, Description, Origin, RESERVABLE};
use super::lock;
use crate::abi::{Error, Outcome, Properties, require};

pub const GRANULARITY: u64 = 2 << 20;

static HANDLES: Handles<Arc<Physical>> = Handles::new(1, Error::InvalidValue);
static SPACE: Mutex<Space> =
    Mutex::new(Space { arena: Arena::new(RESERVABLE), reserved: BTreeMap::new(), mapped: BTreeMap::new() });

pub struct Physical {
    pub properties: Properties,
    pub bytes: u64,
    device: &'static Device,
    _owned: Option<(Charge, Option<Resident>)>,
    references: Mutex<References>,
}

#[derive(Default)]
struct References {
    handle: usize,
    count: u32,
}

struct Space {
    arena: Arena,
    reserved: BTreeMap<u64, u64>,
    mapped: BTreeMap<u64, (u64, Arc<Physical>)>,
}

pub fn are_whole_granules(sizes: &[u64]) -> bool {
    sizes.iter().all(|bytes| bytes % GRANULARITY == 0)
}

/// Imported memory and multicast objects are not `owned`, and take nothing.
pub fn create(properties: Properties, bytes: u64, owned: bool) -> Outcome<usize> {
    let ordinal = properties.location.ordinal()?;
    let device = device::device(ordinal.unwrap_or(0))?;
    require(properties.allocation_type == Properties::PINNED && bytes > 0 && are_whole_granules(&[bytes]))?;
    charge::footprint(bytes)?;
    let resident = ordinal.filter(|_| owned).map(|_| Resident::take(device, bytes)).transpose()?;
    let kind = if ordinal.is_some() { Kind::Linear } else { Kind::Pinned };
    let _owned = owned.then(|| (Charge::new(device, kind, bytes), resident));
    Ok(retain(&Arc::new(Physical { properties, bytes, device, _owned, references: Mutex::default() })))
}

fn retain(physical: &Arc<Physical>) -> usize {
    let mut references = lock(&physical.references);
    if references.count == 0 {
        references.handle = HANDLES.insert(physical.clone());
    }
    references.count += 1;
    references.handle
}

pub fn physical(handle: usize) -> Outcome<Arc<Physical>> {
    HANDLES.get(handle)
}

pub fn release(handle: usize) -> Outcome {
    let physical = physical(handle)?;
    let mut references = lock(&physical.references);
    references.count = references.count.checked_sub(1).ok_or(Error::InvalidValue)?;
    if references.count == 0 {
        HANDLES.remove(handle)?;
    }
    Ok(())
}

pub fn reserve(bytes: u64, alignment: u64) -> Outcome<u64> {
    device::driver()?;
    require(bytes > 0 && are_whole_granules(&[bytes]) && (alignment == 0 || alignment.is_power_of_two()))?;
    let mut space = lock(&SPACE);
    let address = space.arena.take(bytes.max(alignment))?;
    space.reserved.insert(address, bytes);
    Ok(address)
}

pub fn unreserve(address: u64, bytes: u64) -> Outcome {
    device::driver()?;
    let mut space = lock(&SPACE);
    require(space.reserved.get(&address) == Some(&bytes) && !space.overlaps(address, bytes))?;
    space.reserved.remove(&address);
    space.arena.give_back(address, bytes);
    Ok(())
}

pub fn map(address: u64, bytes: u64, offset: u64, handle: usize) -> Outcome {
    let physical = physical(handle)?;
    require(
        bytes > 0 && are_whole_granules(&[address, bytes, offset]) && offset.saturating_add(bytes) <= physical.bytes,
    )?;
    let mut space = lock(&SPACE);
    let reservation = space.reserved.range(..=address).next_back();
    require(reservation.is_some_and(|(start, size)| address.saturating_add(bytes) <= start + size))?;
    require(!space.overlaps(address, bytes))?;
    space.mapped.insert(address, (bytes, physical));
    Ok(())
}

/// The range must be made of whole mappings, one or many.
pub fn unmap(address: u64, bytes: u64) -> Outcome {
    device::driver()?;
    let (mut space, end) = (lock(&SPACE), address.saturating_add(bytes));
    let inside: Vec<(u64, u64)> = space.mapped.range(address..end).map(|(&at, &(size, _))| (at, at + size)).collect();
    require(inside.first().is_some_and(|first| first.0 == address) && inside.iter().all(|range| range.1 <= end))?;
    for (start, _) in inside {
        space.mapped.remove(&start);
    }
    Ok(())
}

impl Space {
    fn overlaps(&self, address: u64, bytes: u64) -> bool {
        self.mapped.range(..address + bytes).next_back().is_some_and(|(start, (size, _))| start + size > address)
    }
}

fn mapping_at(address: u64) -> Option<(u64, u64, Arc<Physical>)> {
    let space = lock(&SPACE);
    let (&start, (bytes, physical)) = space.mapped.range(..=address).next_back()?;
    (address - start < *bytes).then(|| (start, *bytes, physical.clone()))
}

pub fn retain_at(address: u64) -> Outcome<usize> {
    device::driver()?;
    Ok(retain(&mapping_at(address).ok_or(Error::InvalidValue)?.2))
}

pub fn describe(address: u64) -> Option<(u64, Description)> {
    let (start, bytes, physical) = mapping_at(address)?;
    Some((start, Description { bytes, device: physical.device, origin: Origin::Mapped, context: 0, pool: 0 }))
}
