//! The references to each block of virtual memory. Its bytes go when the last handle and the last mapping have gone.
//!
//! A handle's value can be used again while its memory is still mapped, so allocations have numbers of their own.

use alloc::vec::Vec;

use crate::map::Map;
use crate::{Arena, Block, heap};

#[derive(Clone, Copy)]
pub struct Mapping {
    address: u64,
    bytes: u64,
    pub allocation: u64,
}

/// Methods give None if there is no memory. They ignore handles and addresses that they do not know.
pub struct References<B = Block> {
    /// By number: the block, and all its references.
    allocations: Map<(B, u32)>,
    /// By handle: an allocation, and how many of its references are this handle.
    handles: Map<(u64, u32)>,
    /// In order of address.
    mappings: Vec<Mapping>,
    made: u64,
}

impl<B> Default for References<B> {
    fn default() -> Self {
        Self { allocations: Map::default(), handles: Map::default(), mappings: Vec::new(), made: 0 }
    }
}

impl<B: Copy> References<B> {
    pub fn create(&mut self, handle: u64, block: B) -> Option<()> {
        self.made += 1;
        self.allocations.replace(self.made, (block, 1))?;
        self.put_handle(handle, self.made)
    }

    pub fn retain(&mut self, handle: u64, address: u64) -> Option<()> {
        let before = self.mappings.partition_point(|mapping| mapping.address <= address).checked_sub(1);
        let mapping = before.and_then(|index| self.mappings.get(index));
        let Some(&Mapping { allocation, .. }) = mapping.filter(|found| address - found.address < found.bytes) else {
            return Some(());
        };
        self.allocations.get_mut(allocation)?.1 += 1;
        self.put_handle(handle, allocation)
    }

    pub fn map(&mut self, address: u64, bytes: u64, handle: u64) -> Option<()> {
        let Some((allocation, _)) = self.handles.get(handle) else { return Some(()) };
        self.allocations.get_mut(allocation)?.1 += 1;
        self.put_mapping(Mapping { address, bytes, allocation })
    }

    /// Gives the allocation, whose reference the caller then drops or puts back.
    pub fn take_handle(&mut self, handle: u64) -> Option<u64> {
        let (allocation, count) = self.handles.get_mut(handle)?;
        *count -= 1;
        if *count == 0 { self.handles.remove(handle).map(|(allocation, _)| allocation) } else { Some(*allocation) }
    }

    pub fn put_handle(&mut self, handle: u64, allocation: u64) -> Option<()> {
        let count = self.handles.get(handle).filter(|known| known.0 == allocation).map_or(0, |known| known.1);
        self.handles.replace(handle, (allocation, count + 1)).map(drop)
    }

    pub fn take_mappings(&mut self, address: u64, bytes: u64) -> Option<Vec<Mapping>> {
        let before = |end: u64| self.mappings.partition_point(|mapping| mapping.address < end);
        heap::collect(self.mappings.drain(before(address)..before(address.saturating_add(bytes))))
    }

    pub fn put_mapping(&mut self, mapping: Mapping) -> Option<()> {
        self.mappings.try_reserve(1).ok()?;
        self.mappings.insert(self.mappings.partition_point(|other| other.address < mapping.address), mapping);
        Some(())
    }

    /// Gives the block if that was its last reference.
    pub fn drop_reference(&mut self, allocation: u64) -> Option<B> {
        let (_, references) = self.allocations.get_mut(allocation)?;
        *references -= 1;
        if *references == 0 { self.allocations.remove(allocation).map(|(block, _)| block) } else { None }
    }
}

impl References {
    /// Puts what is mapped within this range in the arena, unless it is in one.
    pub fn set_arena(&mut self, address: u64, bytes: u64, arena: Arena) {
        let first = self.mappings.partition_point(|mapping| mapping.address.saturating_add(mapping.bytes) <= address);
        let within = self.mappings.iter().skip(first).take_while(|found| found.address < address.saturating_add(bytes));
        for mapping in within {
            if let Some((block, _)) = self.allocations.get_mut(mapping.allocation)
                && block.arena == Arena::NONE
            {
                block.arena = arena;
            }
        }
    }

    /// Each with its address and size, in order of address.
    pub fn mappings(&self) -> Option<Vec<(u64, u64, Block)>> {
        let with_block =
            |found: &Mapping| Some((found.address, found.bytes, self.allocations.get(found.allocation)?.0));
        heap::collect(self.mappings.iter().filter_map(with_block))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn release(memory: &mut References<char>, handle: u64) -> Option<char> {
        memory.take_handle(handle).and_then(|allocation| memory.drop_reference(allocation))
    }

    fn unmap(memory: &mut References<char>, address: u64, bytes: u64) -> Vec<char> {
        let mappings = memory.take_mappings(address, bytes).unwrap();
        mappings.iter().filter_map(|mapping| memory.drop_reference(mapping.allocation)).collect()
    }

    #[test]
    fn a_handle_that_is_used_again_does_not_free_what_is_still_mapped() {
        let mut memory = References::default();
        for (block, address) in [('a', 100), ('b', 110), ('c', 120)] {
            memory.create(7, block);
            memory.map(address, 10, 7);
            assert_eq!(release(&mut memory, 7), None);
        }
        assert_eq!(unmap(&mut memory, 100, 20), ['a', 'b']);
        assert_eq!(unmap(&mut memory, 100, 20), []);
    }

    #[test]
    fn a_retained_handle_keeps_unmapped_memory() {
        let mut memory = References::default();
        memory.create(7, 'a');
        memory.map(100, 10, 7);
        memory.retain(7, 109);
        memory.retain(8, 110);
        assert_eq!((unmap(&mut memory, 100, 10), release(&mut memory, 7)), (Vec::new(), None));
        assert_eq!(release(&mut memory, 7), Some('a'));
    }
}
