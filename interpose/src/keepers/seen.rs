//! The set of objects that a walk has been to.

use alloc::vec::Vec;

use gpualloc_account::heap;
use gpualloc_account::map::Map;

/// No two objects that hold references start within this many bytes.
const GRAIN_BYTES: usize = 16;
const CHUNK_BYTES: usize = 64 * 64 * GRAIN_BYTES;

/// A bit for each address. Python makes objects side by side, so this is far smaller and quicker than a table of them.
#[derive(Default)]
pub struct Seen {
    chunks: Vec<[u64; 64]>,
    positions: Map<usize>,
    /// The number and the position of the chunk that was used last.
    last: Option<(usize, usize)>,
}

impl Seen {
    pub fn contains(&mut self, address: usize) -> bool {
        self.word(address).is_some_and(|(word, bit)| *word & bit != 0)
    }

    /// Whether it was new. None if there is no memory.
    pub fn insert(&mut self, address: usize) -> Option<bool> {
        if self.word(address).is_none() {
            heap::push(&mut self.chunks, [0; 64])?;
            self.positions.replace((address / CHUNK_BYTES) as u64, self.chunks.len() - 1)?;
        }
        let (word, bit) = self.word(address)?;
        Some(core::mem::replace(word, *word | bit) & bit == 0)
    }

    fn word(&mut self, address: usize) -> Option<(&mut u64, u64)> {
        let (number, grain) = (address / CHUNK_BYTES, address % CHUNK_BYTES / GRAIN_BYTES);
        if self.last.is_none_or(|(last, _)| last != number) {
            self.last = Some((number, self.positions.get(number as u64)?));
        }
        Some((self.chunks.get_mut(self.last?.1)?.get_mut(grain / 64)?, 1 << (grain % 64)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_and_equal_offsets_in_other_chunks_are_told_apart() {
        let (mut seen, address) = (Seen::default(), 5 * CHUNK_BYTES + 1040);
        assert_eq!([address, address].map(|address| seen.insert(address)), [Some(true), Some(false)]);
        let others = [address + GRAIN_BYTES, address + CHUNK_BYTES, address + 64 * GRAIN_BYTES, address];
        assert_eq!(others.map(|address| seen.contains(address)), [false, false, false, true]);
    }
}
