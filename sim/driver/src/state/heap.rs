//! Blocks by address. Device addresses are only numbers: no host memory stands behind them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;

use gpualloc_sim_machine::MAX_CARDS;

use super::charge::{ALIGNMENT, Charge, Resident};
use super::device::{self, Device};
use super::host::Pages;
use super::pool::Share;
use super::{lock, mapping};
use crate::abi::{Error, Outcome};

/// No memory of a program lies here. Below it are mimalloc's heaps, and all mappings where the stack has no limit; above
/// it are executables. Each device has a window, and `cuMemAddressReserve` has the rest.
pub const DEVICE_ADDRESSES: Range<u64> = 0x2c00_0000_0000..0x5400_0000_0000;
const WINDOW: u64 = 1 << 41;
pub const RESERVABLE: Range<u64> = DEVICE_ADDRESSES.start + MAX_CARDS as u64 * WINDOW..DEVICE_ADDRESSES.end;

/// For the calls whose pointers have 32 bits.
const NARROW_START: u64 = 1 << 31;
const NARROW_WINDOW: u64 = NARROW_START / MAX_CARDS as u64;

static HOST: Mutex<BTreeMap<u64, Block>> = Mutex::new(BTreeMap::new());

/// How a block was made, which decides the calls that free it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Plain,
    Managed,
    Pinned,
    Registered,
    Graph,
    Ipc,
    Mapped,
}

#[derive(Clone, Copy)]
pub struct Description {
    pub bytes: u64,
    pub device: &'static Device,
    pub origin: Origin,
    /// The handle of the context that takes the block with it, or 0.
    pub context: usize,
    pub pool: usize,
}

/// Dropping a block gives back all that it holds.
pub struct Block {
    pub description: Description,
    pub charge: Option<Charge>,
    pub resident: Option<Resident>,
    pub share: Option<Share>,
    pub pages: Option<Pages>,
}

impl Block {
    pub fn new(device: &'static Device, origin: Origin, context: usize, bytes: u64) -> Self {
        let description = Description { bytes, device, origin, context, pool: 0 };
        Self { description, charge: None, resident: None, share: None, pages: None }
    }

    pub fn place_on_device(self) -> Outcome<u64> {
        self.place(|heap| &mut heap.wide)
    }

    pub fn place_below_4_gib(self) -> Outcome<u32> {
        self.place(|heap| &mut heap.narrow).map(|address| address as u32)
    }

    fn place(self, arena: impl FnOnce(&mut Heap) -> &mut Arena) -> Outcome<u64> {
        let mut heap = lock(&self.description.device.heap);
        let address = arena(&mut heap).take(self.description.bytes)?;
        heap.blocks.insert(address, self);
        Ok(address)
    }

    pub fn place_on_host(mut self, pages: Pages) -> u64 {
        let address = self.pages.insert(pages).address;
        lock(&HOST).insert(address, self);
        address
    }

    /// For memory that the caller already has.
    pub fn register(self, address: u64, charge: impl FnOnce() -> Charge) -> Outcome {
        let mut blocks = lock(&HOST);
        let end = address.checked_add(self.description.bytes).ok_or(Error::InvalidValue)?;
        if blocks.range(..end).next_back().is_some_and(|(start, block)| start + block.description.bytes > address) {
            return Err(Error::AlreadyRegistered);
        }
        blocks.insert(address, Self { charge: Some(charge()), ..self });
        Ok(())
    }
}

/// Addresses in sizes that are powers of two. The last one freed is the next one given.
pub struct Arena {
    unused: Range<u64>,
    freed: [Vec<u64>; 64],
}

impl Arena {
    pub const fn new(unused: Range<u64>) -> Self {
        Self { unused, freed: [const { Vec::new() }; 64] }
    }

    fn class(bytes: u64) -> usize {
        bytes.clamp(ALIGNMENT, 1 << 62).next_power_of_two().ilog2() as usize
    }

    pub fn take(&mut self, bytes: u64) -> Outcome<u64> {
        let class = Self::class(bytes);
        if let Some(address) = self.freed[class].pop() {
            return Ok(address);
        }
        let address = self.unused.start.next_multiple_of(1 << class.min(30));
        self.unused.start =
            Some(address + (1 << class)).filter(|&end| end <= self.unused.end).ok_or(Error::OutOfMemory)?;
        Ok(address)
    }

    pub fn give_back(&mut self, address: u64, bytes: u64) {
        self.freed[Self::class(bytes)].push(address);
    }
}

pub struct Heap {
    pub blocks: BTreeMap<u64, Block>,
    wide: Arena,
    narrow: Arena,
}

impl Heap {
    pub fn of_device(ordinal: i32) -> Self {
        let arena =
            |first: u64, size: u64| Arena::new(first + ordinal as u64 * size..first + (ordinal as u64 + 1) * size);
        let (wide, narrow) = (arena(DEVICE_ADDRESSES.start, WINDOW), arena(NARROW_START, NARROW_WINDOW));
        Self { blocks: BTreeMap::new(), wide, narrow }
    }

    fn remove(&mut self, address: u64, accepts: impl Fn(Origin) -> bool) -> Option<()> {
        let block = remove(&mut self.blocks, address, accepts)?;
        // A graph may be launched again, so it keeps its addresses.
        if block.description.origin != Origin::Graph {
            let arena = if address < DEVICE_ADDRESSES.start { &mut self.narrow } else { &mut self.wide };
            arena.give_back(address, block.description.bytes);
        }
        Some(())
    }
}

fn remove(blocks: &mut BTreeMap<u64, Block>, address: u64, accepts: impl Fn(Origin) -> bool) -> Option<Block> {
    match blocks.entry(address) {
        std::collections::btree_map::Entry::Occupied(entry) if accepts(entry.get().description.origin) => {
            Some(entry.remove())
        }
        _ => None,
    }
}

fn window_of(address: u64) -> Option<&'static Device> {
    let ordinal = match address.checked_sub(DEVICE_ADDRESSES.start) {
        Some(offset) => offset / WINDOW,
        None => address.checked_sub(NARROW_START)? / NARROW_WINDOW,
    };
    device::device(ordinal.try_into().ok()?).ok()
}

pub fn free(address: u64, accepts: impl Fn(Origin) -> bool) -> Outcome {
    device::driver()?;
    let on_device = window_of(address).and_then(|device| lock(&device.heap).remove(address, &accepts));
    on_device.or_else(|| remove(&mut lock(&HOST), address, accepts).map(drop)).ok_or(Error::InvalidValue)
}

pub fn free_all_of_context(device: &Device, context: usize) {
    let mut heap = lock(&device.heap);
    let addresses: Vec<u64> =
        heap.blocks.iter().filter(|(_, block)| block.description.context == context).map(|(&at, _)| at).collect();
    for address in addresses {
        heap.remove(address, |_| true);
    }
    drop(heap);
    lock(&HOST).retain(|_, block| block.description.context != context);
}

/// The start and the description of the block or mapping that holds an address.
pub fn find(address: u64) -> Outcome<(u64, Description)> {
    device::driver()?;
    let within = |blocks: &BTreeMap<u64, Block>| {
        let (&start, block) = blocks.range(..=address).next_back()?;
        (address - start < block.description.bytes).then_some((start, block.description))
    };
    let on_device = window_of(address).and_then(|device| within(&lock(&device.heap).blocks));
    on_device.or_else(|| mapping::describe(address)).or_else(|| within(&lock(&HOST))).ok_or(Error::InvalidValue)
}
