//! Copies and fills. Addresses are unified, so the direction follows from them.

use std::{ptr, slice};

use crate::abi::{Outcome, require};
use crate::state::contents;
use crate::state::heap::{self, DEVICE_ADDRESSES, Origin};
use crate::state::{capture, stream};

/// Whether a range is on a device, where it must lie inside an allocation.
fn is_on_device(address: u64, bytes: u64) -> Outcome<bool> {
    require(address != 0)?;
    if !DEVICE_ADDRESSES.contains(&address) {
        return Ok(false);
    }
    let ((start, block), end) = (heap::find(address)?, address.saturating_add(bytes));
    // Neighbouring mappings form one range.
    require(end <= start + block.bytes || (block.origin == Origin::Mapped && heap::find(end - 1).is_ok()))?;
    Ok(true)
}

/// Whether the work is to be done now.
fn submit(stream: usize, per_thread: bool, bytes: u64) -> Outcome<bool> {
    Ok(capture::submit(stream::resolve(stream, per_thread)?)?.is_none() && bytes > 0)
}

fn copy(to: u64, from: u64, bytes: u64, stream: usize, per_thread: bool) -> Outcome {
    if !submit(stream, per_thread, bytes)? {
        return Ok(());
    }
    let length = bytes as usize;
    // SAFETY: an address that is not on a device is the caller's own memory, of this length.
    unsafe {
        match (is_on_device(to, bytes)?, is_on_device(from, bytes)?) {
            (true, true) => contents::copy(to, from, bytes),
            (true, false) => contents::write(to, bytes, Some(slice::from_raw_parts(from as *const u8, length)), true),
            (false, true) => contents::copy_to_host(from, slice::from_raw_parts_mut(to as *mut u8, length)),
            (false, false) => ptr::copy(from as *const u8, to as *mut u8, length),
        }
    }
    Ok(())
}

fn fill(address: u64, pattern: &[u8], count: u64, stream: usize, per_thread: bool) -> Outcome {
    let bytes = count.saturating_mul(pattern.len() as u64);
    if !submit(stream, per_thread, bytes)? {
        return Ok(());
    }
    if is_on_device(address, bytes)? {
        contents::write(address, bytes, Some(pattern), true);
        return Ok(());
    }
    let (start, block) = heap::find(address)?;
    require(address >> 32 != 0 && address.saturating_add(bytes) <= start + block.bytes)?;
    // SAFETY: the range lies in a managed or pinned block, which is host memory.
    let memory = unsafe { slice::from_raw_parts_mut(address as *mut u8, bytes as usize) };
    memory.chunks_mut(pattern.len()).for_each(|element| element.copy_from_slice(pattern));
    Ok(())
}

export! {
    fn cuMemcpy @ 4000 | cuMemcpy_ptds @ 7000 | cuMemcpyHtoD_v2 @ 3020 | cuMemcpyHtoD_v2_ptds @ 7000
        | cuMemcpyDtoH_v2 @ 3020 | cuMemcpyDtoH_v2_ptds @ 7000 | cuMemcpyDtoD_v2 @ 3020 | cuMemcpyDtoD_v2_ptds @ 7000
        (to: u64, from: u64, bytes: u64)
    {
        copy(to, from, bytes, 0, PER_THREAD)
    }
    fn cuMemcpyAsync @ 4000 | cuMemcpyAsync_ptsz @ 7000 | cuMemcpyHtoDAsync_v2 @ 3020 | cuMemcpyHtoDAsync_v2_ptsz @ 7000
        | cuMemcpyDtoHAsync_v2 @ 3020 | cuMemcpyDtoHAsync_v2_ptsz @ 7000 | cuMemcpyDtoDAsync_v2 @ 3020
        | cuMemcpyDtoDAsync_v2_ptsz @ 7000 (to: u64, from: u64, bytes: u64, stream: usize)
    {
        copy(to, from, bytes, stream, PER_THREAD)
    }
    fn cuMemcpyPeer @ 4000 | cuMemcpyPeer_ptds @ 7000 (to: u64, _to_context: usize, from: u64, _from_context: usize, bytes: u64) {
        copy(to, from, bytes, 0, PER_THREAD)
    }
    fn cuMemcpyPeerAsync @ 4000 | cuMemcpyPeerAsync_ptsz @ 7000 (
        to: u64, _to_context: usize, from: u64, _from_context: usize, bytes: u64, stream: usize,
    ) {
        copy(to, from, bytes, stream, PER_THREAD)
    }

    fn cuMemsetD8_v2 @ 3020 | cuMemsetD8_v2_ptds @ 7000 (address: u64, value: u8, count: u64) {
        fill(address, &[value], count, 0, PER_THREAD)
    }
    fn cuMemsetD16_v2 @ 3020 | cuMemsetD16_v2_ptds @ 7000 (address: u64, value: u16, count: u64) {
        fill(address, &value.to_ne_bytes(), count, 0, PER_THREAD)
    }
    fn cuMemsetD32_v2 @ 3020 | cuMemsetD32_v2_ptds @ 7000 (address: u64, value: u32, count: u64) {
        fill(address, &value.to_ne_bytes(), count, 0, PER_THREAD)
    }
    fn cuMemsetD8Async @ 3020 | cuMemsetD8Async_ptsz @ 7000 (address: u64, value: u8, count: u64, stream: usize) {
        fill(address, &[value], count, stream, PER_THREAD)
    }
    fn cuMemsetD16Async @ 3020 | cuMemsetD16Async_ptsz @ 7000 (address: u64, value: u16, count: u64, stream: usize) {
        fill(address, &value.to_ne_bytes(), count, stream, PER_THREAD)
    }
    fn cuMemsetD32Async @ 3020 | cuMemsetD32Async_ptsz @ 7000 (address: u64, value: u32, count: u64, stream: usize) {
        fill(address, &value.to_ne_bytes(), count, stream, PER_THREAD)
    }

    fn cuStreamWriteValue32 @ 8000 | cuStreamWriteValue32_v2 @ 11070 (stream: usize, address: u64, value: u32) {
        fill(address, &value.to_ne_bytes(), 1, stream, false)
    }
    fn cuStreamWriteValue64 @ 9000 | cuStreamWriteValue64_v2 @ 11070 (stream: usize, address: u64, value: u64) {
        fill(address, &value.to_ne_bytes(), 1, stream, false)
    }
}
