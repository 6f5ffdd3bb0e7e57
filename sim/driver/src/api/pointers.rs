//! What the driver tells about an address.

use crate::abi::{Error, Outcome, Pointer};
use crate::state::device::driver;
use crate::state::heap::{self, Description, Origin};

const ON_HOST: u32 = 1;
const ON_DEVICE: u32 = 2;
const NO_DEVICE: i32 = -2;

/// By `CUpointer_attribute`. An unknown address gives each attribute's null value.
fn put(value: Pointer<u64>, attribute: u32, address: u64, found: Option<(u64, Description)>) -> Outcome {
    let wide = |read: fn(u64, Description) -> u64| found.map_or(0, |(start, block)| read(start, block));
    let is = |origins: &[Origin]| found.is_some_and(|(_, block)| origins.contains(&block.origin));
    let pinned = is(&[Origin::Pinned, Origin::Registered]);
    match attribute {
        1 => value.put(wide(|_, block| block.context as u64)),
        2 => value.cast().put(found.map_or(0, |_| if pinned { ON_HOST } else { ON_DEVICE })),
        3 => value.put(found.map_or(0, |_| address)),
        4 => value.put(if pinned || is(&[Origin::Managed]) { address } else { 0 }),
        7 | 11 | 19 => value.put(wide(|start, _| start)),
        8 => value.cast().put(u32::from(is(&[Origin::Managed]))),
        9 => value.cast().put(found.map_or(NO_DEVICE, |(_, block)| block.device.ordinal)),
        12 | 18 => value.put(wide(|_, block| block.bytes)),
        13 => value.cast().put(u32::from(found.is_some())),
        17 => value.put(wide(|_, block| block.pool as u64)),
        _ => Err(Error::InvalidValue),
    }
}

export! {
    fn cuPointerGetAttribute @ 4000 (value: Pointer<u64>, attribute: u32, address: u64) {
        put(value, attribute, address, Some(heap::find(address)?))
    }
    fn cuPointerGetAttributes @ 7000 (count: u32, attributes: Pointer<u32>, values: Pointer<Pointer<u64>>, address: u64) {
        driver()?;
        let found = heap::find(address).ok();
        (0..count as usize)
            .try_for_each(|at| put(values.field(at * 8).get()?, attributes.field(at * 4).get()?, address, found))
    }
    fn cuMemGetAddressRange_v2 @ 3020 (start: Pointer<u64>, bytes: Pointer<u64>, address: u64) {
        driver()?;
        let (first, block) = heap::find(address).or(Err(Error::NotFound))?;
        start.offer(first);
        bytes.offer(block.bytes);
        Ok(())
    }
}
