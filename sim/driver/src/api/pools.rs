//! Stream-ordered allocation.

use super::{graphs, memory};
use crate::abi::{Error, Location, Outcome, Pointer, Properties, require};
use crate::state::device::device;
use crate::state::pool::{self, POOLS};
use crate::state::stream::{self, Stream};
use crate::state::{capture, lock};

const REUSE_POLICIES: std::ops::RangeInclusive<u32> = 1..=3;
const RELEASE_THRESHOLD: u32 = 4;
const RESERVED: u32 = 5;
const RESERVED_HIGH: u32 = 6;
const USED: u32 = 7;
const USED_HIGH: u32 = 8;
const ALLOCATION_TYPE: u32 = 9;
const HANDLE_TYPES: u32 = 10;
const LOCATION_ID: u32 = 11;
const LOCATION_TYPE: u32 = 12;

const READ_WRITE: u32 = 3;

fn allocate(bytes: u64, pool: usize, stream: Stream) -> Outcome<u64> {
    match capture::submit(stream)? {
        _ if bytes == 0 => Ok(0),
        Some(capture) => graphs::add_allocation(capture.graph, POOLS.get(pool)?.properties.location, bytes),
        None => pool::allocate(pool, bytes),
    }
}

fn current_of_device(ordinal: i32) -> Outcome<usize> {
    pool::at(Location::device(ordinal), Properties::PINNED, |place| place.current)
}

fn choose(location: Location, allocation_type: u32, handle: usize) -> Outcome {
    let chosen = POOLS.get(handle)?;
    require(chosen.properties.location == location && chosen.properties.allocation_type == allocation_type)?;
    pool::at(location, allocation_type, |place| place.current = handle)
}

export! {
    fn cuMemAllocAsync @ 11020 | cuMemAllocAsync_ptsz @ 11020 (address: Pointer<u64>, bytes: u64, stream: usize) {
        let stream = stream::resolve(stream, PER_THREAD)?;
        address.fill(|| allocate(bytes, current_of_device(stream.context.device.ordinal)?, stream))
    }
    fn cuMemAllocFromPoolAsync @ 11020 | cuMemAllocFromPoolAsync_ptsz @ 11020 (
        address: Pointer<u64>, bytes: u64, pool: usize, stream: usize,
    ) {
        address.fill(|| allocate(bytes, pool, stream::resolve(stream, PER_THREAD)?))
    }
    fn cuMemFreeAsync @ 11020 | cuMemFreeAsync_ptsz @ 11020 (address: u64, stream: usize) {
        match capture::submit(stream::resolve(stream, PER_THREAD)?)? {
            _ if address == 0 => Ok(()),
            Some(capture) => graphs::add_free(capture.graph, address),
            None => memory::free_linear(address),
        }
    }

    fn cuMemPoolCreate @ 11020 (handle: Pointer<usize>, properties: Pointer<Properties>) {
        handle.fill(|| pool::create(properties.get()?, false))
    }
    fn cuMemPoolDestroy @ 11020 (handle: usize) { pool::destroy(handle) }
    fn cuMemPoolTrimTo @ 11020 (handle: usize, keep_bytes: u64) {
        capture::unsafe_call().and_then(|()| POOLS.get(handle)).map(|pool| pool.trim(keep_bytes))
    }

    fn cuDeviceGetDefaultMemPool @ 11020 (handle: Pointer<usize>, ordinal: i32) {
        handle.put(pool::at(Location::device(ordinal), Properties::PINNED, |place| place.default)?)
    }
    fn cuDeviceGetMemPool @ 11020 (handle: Pointer<usize>, ordinal: i32) { handle.put(current_of_device(ordinal)?) }
    fn cuDeviceSetMemPool @ 11020 (ordinal: i32, handle: usize) {
        choose(Location::device(device(ordinal)?.ordinal), Properties::PINNED, handle)
    }
    fn cuMemGetDefaultMemPool @ 13000 (handle: Pointer<usize>, location: Pointer<Location>, allocation_type: u32) {
        handle.put(pool::at(location.get()?, allocation_type, |place| place.default)?)
    }
    fn cuMemGetMemPool @ 13000 (handle: Pointer<usize>, location: Pointer<Location>, allocation_type: u32) {
        handle.put(pool::at(location.get()?, allocation_type, |place| place.current)?)
    }
    fn cuMemSetMemPool @ 13000 (location: Pointer<Location>, allocation_type: u32, handle: usize) {
        choose(location.get()?, allocation_type, handle)
    }

    fn cuMemPoolGetAttribute @ 11020 (handle: usize, attribute: u32, value: Pointer<u64>) {
        capture::unsafe_call()?;
        let pool = POOLS.get(handle)?;
        let figures = lock(&pool.figures);
        match attribute {
            _ if REUSE_POLICIES.contains(&attribute) => value.cast().put(1),
            RELEASE_THRESHOLD => value.put(figures.release_threshold),
            RESERVED => value.put(figures.reserved),
            RESERVED_HIGH => value.put(figures.reserved_high),
            USED => value.put(figures.used),
            USED_HIGH => value.put(figures.used_high),
            ALLOCATION_TYPE => value.cast().put(pool.properties.allocation_type),
            HANDLE_TYPES => value.cast().put(pool.properties.handle_types),
            LOCATION_ID => value.cast().put(pool.properties.location.id),
            LOCATION_TYPE => value.cast().put(if pool.imported { 5 } else { pool.properties.location.kind }),
            _ => Err(Error::InvalidValue),
        }
    }
    fn cuMemPoolSetAttribute @ 11020 (handle: usize, attribute: u32, value: Pointer<u64>) {
        capture::unsafe_call()?;
        let pool = POOLS.get(handle)?;
        let mut figures = lock(&pool.figures);
        match attribute {
            RELEASE_THRESHOLD => figures.release_threshold = value.get()?,
            RESERVED_HIGH if value.get()? == 0 => figures.reserved_high = figures.reserved,
            USED_HIGH if value.get()? == 0 => figures.used_high = figures.used,
            _ => require(REUSE_POLICIES.contains(&attribute))?,
        }
        Ok(())
    }
    fn cuMemPoolSetAccess @ 11020 (handle: usize) { POOLS.get(handle).map(drop) }
    fn cuMemPoolGetAccess @ 11020 (flags: Pointer<u32>, handle: usize) { POOLS.get(handle).and_then(|_| flags.put(READ_WRITE)) }
}
