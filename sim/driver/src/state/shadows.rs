//! Ranges of device memory whose contents are kept in host memory that the simulator's Python owns.
//!
//! That Python computes what kernels write to them, so they outlive a launch.

use std::collections::BTreeMap;
use std::ops::Range;
use std::slice;

/// Two host buffers of the range's length: the values, and for each a 1 if it is exact.
#[derive(Clone, Copy, PartialEq)]
pub struct Shadow {
    pub bytes: u64,
    pub values: usize,
    pub exact: usize,
}

/// They never overlap.
pub struct Shadows(BTreeMap<u64, Shadow>);

impl Shadows {
    pub const fn new() -> Self {
        Self(BTreeMap::new())
    }

    fn overlapping(&self, start: u64, end: u64) -> impl Iterator<Item = (u64, Shadow)> {
        let shadows = self.0.range(..end).rev().map(|(&at, &shadow)| (at, shadow));
        shadows.take_while(move |(at, shadow)| at + shadow.bytes > start)
    }

    pub fn touch(&self, start: u64, bytes: u64) -> bool {
        self.overlapping(start, start + bytes).next().is_some()
    }

    /// Any that it overlaps belong to memory that has been freed since.
    pub fn attach(&mut self, address: u64, shadow: Shadow) {
        for (at, _) in self.overlapping(address, address + shadow.bytes).collect::<Vec<_>>() {
            self.0.remove(&at);
        }
        self.0.insert(address, shadow);
    }

    pub fn detach(&mut self, address: u64, values: usize) {
        if self.0.get(&address).is_some_and(|shadow| shadow.values == values) {
            self.0.remove(&address);
        }
    }

    /// Visits each shadowed part of a range: its place in the range, its values, and their marks of exactness.
    pub fn visit(&mut self, start: u64, bytes: u64, mut action: impl FnMut(Range<usize>, &mut [u8], &mut [u8])) {
        for (at, shadow) in self.overlapping(start, start + bytes) {
            let (from, to) = (at.max(start), (at + shadow.bytes).min(start + bytes));
            // SAFETY: the owner keeps both buffers until it has detached them, which takes the lock that the caller
            // holds.
            let [values, exact] = [shadow.values, shadow.exact].map(|buffer| unsafe {
                slice::from_raw_parts_mut((buffer + (from - at) as usize) as *mut u8, (to - from) as usize)
            });
            action((from - start) as usize..(to - start) as usize, values, exact);
        }
    }
}
