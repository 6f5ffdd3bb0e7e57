//! Stream-ordered pools, which keep what is freed until a synchronisation.

use std::sync::{Arc, Mutex};

use super::charge::{self, Charge, Kind};
use super::device::{self, Device};
use super::handles::Handles;
use super::heap::{Block, Origin};
use super::host::Pages;
use super::lock;
use crate::abi::{Error, Location, Outcome, Properties, require};

const GROWTH_BYTES: u64 = 32 << 20;

pub static POOLS: Handles<Arc<Pool>> = Handles::new(2, Error::InvalidValue);
static PLACES: Mutex<Vec<LocationPools>> = Mutex::new(Vec::new());

pub struct Pool {
    pub properties: Properties,
    device: &'static Device,
    kind: Kind,
    pub imported: bool,
    pub figures: Mutex<Figures>,
}

#[derive(Default)]
pub struct Figures {
    pub release_threshold: u64,
    pub reserved: u64,
    pub reserved_high: u64,
    pub used: u64,
    pub used_high: u64,
}

/// The pools of one location and allocation type.
pub struct LocationPools {
    properties: Properties,
    pub default: usize,
    pub current: usize,
}

pub fn create(properties: Properties, imported: bool) -> Outcome<usize> {
    let is_managed = properties.allocation_type == Properties::MANAGED;
    require(is_managed || properties.allocation_type == Properties::PINNED)?;
    let ordinal = if is_managed && properties.location.kind == 0 { None } else { properties.location.ordinal()? };
    let device = device::device(ordinal.unwrap_or(0))?;
    let kind = if is_managed { Kind::Managed } else { ordinal.map_or(Kind::Pinned, |_| Kind::Linear) };
    Ok(POOLS.insert(Arc::new(Pool { properties, device, kind, imported, figures: Mutex::default() })))
}

/// Live blocks keep the pool, and its memory goes with the last of them.
pub fn destroy(handle: usize) -> Outcome {
    POOLS.get(handle)?;
    let mut places = lock(&PLACES);
    require(places.iter().all(|place| place.default != handle))?;
    for place in places.iter_mut().filter(|place| place.current == handle) {
        place.current = place.default;
    }
    POOLS.remove(handle).map(|pool| pool.trim(0))
}

pub fn at<R>(location: Location, allocation_type: u32, action: impl FnOnce(&mut LocationPools) -> R) -> Outcome<R> {
    device::driver()?;
    let properties = Properties { allocation_type, handle_types: 0, location };
    let mut places = lock(&PLACES);
    if let Some(place) = places.iter_mut().find(|place| place.properties == properties) {
        return Ok(action(place));
    }
    let default = create(properties, false)?;
    let mut place = LocationPools { properties, default, current: default };
    let result = action(&mut place);
    places.push(place);
    Ok(result)
}

pub fn release_above_thresholds() {
    for pool in POOLS.all() {
        let threshold = lock(&pool.figures).release_threshold;
        pool.trim(threshold);
    }
}

pub fn release_all_spare() {
    POOLS.all().iter().for_each(|pool| pool.trim(0));
}

pub fn allocate(handle: usize, bytes: u64) -> Outcome<u64> {
    let pool = POOLS.get(handle)?;
    require(!pool.imported)?;
    let origin = match pool.kind {
        Kind::Managed => Origin::Managed,
        Kind::Pinned => Origin::Pinned,
        _ => Origin::Plain,
    };
    let (footprint, mut block) = (charge::footprint(bytes)?, Block::new(pool.device, origin, 0, bytes));
    let pages = (pool.kind != Kind::Linear).then(|| Pages::map(bytes)).transpose()?;
    if !pool.draw(footprint) {
        release_all_spare();
        pool.draw(footprint).then_some(()).ok_or(Error::OutOfMemory)?;
    }
    block.description.pool = handle;
    block.charge = Some(Charge::new(pool.device, pool.kind, bytes));
    block.share = Some(Share { pool, bytes: footprint });
    match pages {
        Some(pages) => Ok(block.place_on_host(pages)),
        None => block.place_on_device(),
    }
}

/// A block of an imported pool, which belongs to another process.
pub fn import(handle: usize, bytes: u64) -> Outcome<u64> {
    let pool = POOLS.get(handle)?;
    require(pool.imported && bytes > 0)?;
    let mut block = Block::new(pool.device, Origin::Plain, 0, bytes);
    block.description.pool = handle;
    block.place_on_device()
}

impl Pool {
    fn draw(&self, bytes: u64) -> bool {
        let mut figures = lock(&self.figures);
        let lacking = (figures.used + bytes).saturating_sub(figures.reserved);
        let obtainable = |&growth: &u64| self.kind != Kind::Linear || self.device.take(growth);
        let Some(growth) = [lacking.next_multiple_of(GROWTH_BYTES), lacking].into_iter().find(obtainable) else {
            return false;
        };
        figures.reserved += growth;
        figures.used += bytes;
        figures.reserved_high = figures.reserved_high.max(figures.reserved);
        figures.used_high = figures.used_high.max(figures.used);
        true
    }

    pub fn trim(&self, keep_bytes: u64) {
        let mut figures = lock(&self.figures);
        let spare = figures.reserved.saturating_sub(keep_bytes.max(figures.used.next_multiple_of(GROWTH_BYTES)));
        figures.reserved -= spare;
        if self.kind == Kind::Linear {
            self.device.give_back(spare);
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.trim(0);
    }
}

/// The part of a pool that one block uses.
pub struct Share {
    pool: Arc<Pool>,
    bytes: u64,
}

impl Drop for Share {
    fn drop(&mut self) {
        lock(&self.pool.figures).used -= self.bytes;
    }
}
