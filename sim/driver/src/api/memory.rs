//! Plain, pitched, managed, pinned and registered memory.

use crate::abi::{Error, Outcome, Pointer, require};
use crate::state::charge::{self, ALIGNMENT, Charge, Kind, Resident};
use crate::state::heap::{self, Block, Origin};
use crate::state::host::Pages;
use crate::state::{capture, context};

/// A block that the current context owns, and that holds nothing yet.
fn begin(origin: Origin, bytes: u64) -> Outcome<Block> {
    let context = context::current()?.owner()?;
    capture::unsafe_call()?;
    require(bytes > 0)?;
    charge::footprint(bytes)?;
    Ok(Block::new(context.device, origin, context.handle, bytes))
}

fn plain(bytes: u64) -> Outcome<Block> {
    let mut block = begin(Origin::Plain, bytes)?;
    block.resident = Some(Resident::take(block.description.device, bytes)?);
    block.charge = Some(Charge::new(block.description.device, Kind::Linear, bytes));
    Ok(block)
}

/// The block and its pitch.
fn pitched(width: u64, height: u64, element_bytes: u32) -> Outcome<(Block, u64)> {
    context::current()?;
    require(matches!(element_bytes, 4 | 8 | 16))?;
    let pitch = width.checked_next_multiple_of(ALIGNMENT).ok_or(Error::InvalidValue)?;
    Ok((plain(pitch.saturating_mul(height))?, pitch))
}

fn on_host(origin: Origin, kind: Kind, bytes: u64) -> Outcome<u64> {
    let (mut block, pages) = (begin(origin, bytes)?, Pages::map(bytes)?);
    block.charge = Some(Charge::new(block.description.device, kind, bytes));
    Ok(block.place_on_host(pages))
}

fn pinned(bytes: u64) -> Outcome<u64> {
    if bytes == 0 { context::current().map(|_| 0) } else { on_host(Origin::Pinned, Kind::Pinned, bytes) }
}

/// The origins that `cuMemFree` and `cuMemFreeAsync` take. A pool on the host gives pinned blocks.
pub fn free_linear(address: u64) -> Outcome {
    match heap::free(address, |origin| matches!(origin, Origin::Plain | Origin::Managed | Origin::Graph)) {
        Err(_) if heap::find(address)?.1.pool != 0 => heap::free(address, |origin| origin == Origin::Pinned),
        outcome => outcome,
    }
}

fn free(address: u64, release: impl FnOnce(u64) -> Outcome) -> Outcome {
    context::current()?;
    if address == 0 { Ok(()) } else { capture::unsafe_call().and_then(|()| release(address)) }
}

fn free_and_total() -> Outcome<[u64; 2]> {
    let device = context::current()?.device;
    capture::unsafe_call().map(|()| [device.free_bytes(), device.total_bytes])
}

export! {
    fn cuMemAlloc @ 2000 (address: Pointer<u32>, bytes: u32) { address.fill(|| plain(bytes.into())?.place_below_4_gib()) }
    fn cuMemAlloc_v2 @ 3020 (address: Pointer<u64>, bytes: u64) { address.fill(|| plain(bytes)?.place_on_device()) }
    fn cuMemAllocPitch @ 2000 (address: Pointer<u32>, pitch: Pointer<u32>, width: u32, height: u32, element: u32) {
        address.check().and(pitch.check())?;
        let (block, row_bytes) = pitched(width.into(), height.into(), element)?;
        address.put(block.place_below_4_gib()?).and(pitch.put(row_bytes as u32))
    }
    fn cuMemAllocPitch_v2 @ 3020 (address: Pointer<u64>, pitch: Pointer<u64>, width: u64, height: u64, element: u32) {
        address.check().and(pitch.check())?;
        let (block, row_bytes) = pitched(width, height, element)?;
        address.put(block.place_on_device()?).and(pitch.put(row_bytes))
    }
    fn cuMemAllocManaged @ 6000 (address: Pointer<u64>, bytes: u64, flags: u32) {
        require(matches!(flags, 1 | 2))?;
        address.fill(|| on_host(Origin::Managed, Kind::Managed, bytes))
    }
    fn cuMemFree @ 2000 (address: u32) { free(address.into(), free_linear) }
    fn cuMemFree_v2 @ 3020 (address: u64) { free(address, free_linear) }

    fn cuMemAllocHost @ 2000 (address: Pointer<u64>, bytes: u32) { address.fill(|| pinned(bytes.into())) }
    fn cuMemAllocHost_v2 @ 3020 (address: Pointer<u64>, bytes: u64) { address.fill(|| pinned(bytes)) }
    fn cuMemHostAlloc @ 2020 (address: Pointer<u64>, bytes: u64, flags: u32) {
        require(flags < 8).and_then(|()| address.fill(|| pinned(bytes)))
    }
    fn cuMemFreeHost @ 2000 (address: u64) {
        free(address, |address| heap::free(address, |origin| origin == Origin::Pinned))
    }
    fn cuMemHostRegister @ 4000 | cuMemHostRegister_v2 @ 6050 (address: u64, bytes: u64, flags: u32) {
        let block = begin(Origin::Registered, bytes)?;
        require(address != 0 && flags < 16)?;
        let device = block.description.device;
        block.register(address, || Charge::new(device, Kind::Pinned, bytes))
    }
    fn cuMemHostUnregister @ 4000 (address: u64) {
        context::current()?;
        capture::unsafe_call()?;
        heap::free(address, |origin| origin == Origin::Registered).or(Err(Error::NotRegistered))
    }
    fn cuMemHostGetDevicePointer_v2 @ 3020 (on_device: Pointer<u64>, address: u64) {
        require(matches!(heap::find(address)?.1.origin, Origin::Pinned | Origin::Registered))?;
        on_device.put(address)
    }

    fn cuMemGetInfo @ 2000 (free: Pointer<u32>, total: Pointer<u32>) {
        let [free_bytes, total_bytes] = free_and_total()?.map(|bytes| bytes.try_into().unwrap_or(u32::MAX));
        free.offer(free_bytes);
        total.offer(total_bytes);
        Ok(())
    }
    fn cuMemGetInfo_v2 @ 3020 (free: Pointer<u64>, total: Pointer<u64>) {
        let [free_bytes, total_bytes] = free_and_total()?;
        free.offer(free_bytes);
        total.offer(total_bytes);
        Ok(())
    }

    // Managed memory stays on the host, so hints about it change nothing.
    fn cuMemAdvise @ 8000 | cuMemAdvise_v2 @ 12020 | cuMemPrefetchAsync @ 8000 | cuMemPrefetchAsync_ptsz @ 8000
        | cuMemPrefetchAsync_v2 @ 12020 | cuMemPrefetchAsync_v2_ptsz @ 12020 (address: u64)
    {
        require(heap::find(address)?.1.origin == Origin::Managed)
    }
}
