//! Virtual memory management and multicast objects.

use crate::abi::{Location, Pointer, Properties, require};
use crate::state::device::{device, driver};
use crate::state::mapping::{self, GRANULARITY};
use crate::state::{context, heap};

const READ_WRITE: u64 = 3;
const MULTICAST_SIZE_OFFSET: usize = 8;

export! {
    fn cuMemGetAllocationGranularity @ 10020 | cuMulticastGetGranularity @ 12010 (bytes: Pointer<u64>) {
        driver().and_then(|_| bytes.put(GRANULARITY))
    }
    fn cuMemCreate @ 10020 (handle: Pointer<usize>, bytes: u64, properties: Pointer<Properties>, flags: u64) {
        require(flags == 0).and_then(|()| handle.fill(|| mapping::create(properties.get()?, bytes, true)))
    }
    fn cuMemRelease @ 10020 (handle: usize) { mapping::release(handle) }
    fn cuMemRetainAllocationHandle @ 11000 (handle: Pointer<usize>, address: u64) {
        handle.fill(|| mapping::retain_at(address))
    }
    fn cuMemGetAllocationPropertiesFromHandle @ 10020 (properties: Pointer<u8>, handle: usize) {
        properties.field(0).put(mapping::physical(handle)?.properties)?;
        properties.field(size_of::<Properties>()).put([0u64; 2])
    }

    fn cuMemAddressReserve @ 10020 (address: Pointer<u64>, bytes: u64, alignment: u64, _hint: u64, flags: u64) {
        require(flags == 0).and_then(|()| address.fill(|| mapping::reserve(bytes, alignment)))
    }
    fn cuMemAddressFree @ 10020 (address: u64, bytes: u64) { mapping::unreserve(address, bytes) }
    fn cuMemMap @ 10020 (address: u64, bytes: u64, offset: u64, handle: usize, flags: u64) {
        require(flags == 0).and_then(|()| mapping::map(address, bytes, offset, handle))
    }
    fn cuMemUnmap @ 10020 (address: u64, bytes: u64) { mapping::unmap(address, bytes) }
    fn cuMemSetAccess @ 10020 (address: u64, bytes: u64) {
        heap::find(address).and(heap::find(address.saturating_add(bytes.saturating_sub(1)))).map(drop)
    }
    fn cuMemGetAccess @ 10020 (flags: Pointer<u64>, _location: usize, address: u64) {
        heap::find(address).and_then(|_| flags.put(READ_WRITE))
    }
    fn cuMemMapArrayAsync @ 11010 | cuMemMapArrayAsync_ptsz @ 11010 () { context::current().map(drop) }

    fn cuMulticastCreate @ 12010 (handle: Pointer<usize>, properties: Pointer<u8>) {
        let anywhere = Properties { allocation_type: Properties::PINNED, handle_types: 0, location: Location::device(0) };
        handle.fill(|| mapping::create(anywhere, properties.field(MULTICAST_SIZE_OFFSET).get()?, false))
    }
    fn cuMulticastAddDevice @ 12010 | cuMulticastUnbind @ 12010 (handle: usize, ordinal: i32) {
        mapping::physical(handle).and(device(ordinal)).map(drop)
    }
    fn cuMulticastBindMem @ 12010 | cuMulticastBindMem_v2 @ 13010 | cuMulticastBindAddr @ 12010
        | cuMulticastBindAddr_v2 @ 13010 (handle: usize)
    {
        mapping::physical(handle).map(drop)
    }
}
