//! What device memory holds.
//!
//! Small copies from the host are kept until the next kernel, which may have written anywhere. All else reads as
//! zeros: stale bytes would send programs down paths that they never take on a GPU.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::device::Device;
use super::{lock, notes};

pub const MAX_KEPT_BYTES: u64 = 4 << 20;
const MAX_TOTAL_BYTES: usize = 64 << 20;

static CONTENTS: Mutex<Contents> = Mutex::new(Contents::new());

struct Contents {
    /// They never overlap.
    pieces: BTreeMap<u64, Vec<u8>>,
    total_bytes: usize,
    /// Whether any memory should hold something that was never computed or kept.
    lossy: bool,
}

impl Contents {
    const fn new() -> Self {
        Self { pieces: BTreeMap::new(), total_bytes: 0, lossy: false }
    }

    fn overlapping(&self, start: u64, end: u64) -> impl Iterator<Item = (u64, &[u8])> {
        let pieces = self.pieces.range(..end).rev().map(|(&at, piece)| (at, piece.as_slice()));
        pieces.take_while(move |(at, piece)| at + piece.len() as u64 > start)
    }

    fn insert(&mut self, address: u64, piece: &[u8]) {
        if !piece.is_empty() {
            self.total_bytes += piece.len();
            self.pieces.insert(address, piece.to_vec());
        }
    }

    fn write(&mut self, start: u64, bytes: u64, data: Option<&[u8]>) {
        let end = start + bytes;
        for at in self.overlapping(start, end).map(|(at, _)| at).collect::<Vec<_>>() {
            let piece = self.pieces.remove(&at).unwrap_or_default();
            self.total_bytes -= piece.len();
            self.insert(at, &piece[..start.saturating_sub(at) as usize]);
            self.insert(end, piece.get((end - at) as usize..).unwrap_or_default());
        }
        match data.filter(|data| bytes <= MAX_KEPT_BYTES && self.total_bytes + data.len() <= MAX_TOTAL_BYTES) {
            Some(data) => self.insert(start, data),
            None => self.lossy = true,
        }
    }

    /// Tells whether `buffer` is what a GPU could have given.
    fn read(&self, start: u64, buffer: &mut [u8]) -> bool {
        buffer.fill(0);
        let (end, mut known) = (start + buffer.len() as u64, 0);
        for (at, piece) in self.overlapping(start, end) {
            let (from, to) = (at.max(start), (at + piece.len() as u64).min(end));
            let part = &piece[(from - at) as usize..(to - at) as usize];
            buffer[(from - start) as usize..][..part.len()].copy_from_slice(part);
            known += part.len();
        }
        known == buffer.len() || !self.lossy
    }
}

/// `None` stands for data that is too large to keep.
pub fn write(address: u64, bytes: u64, data: Option<&[u8]>) {
    lock(&CONTENTS).write(address, bytes, data);
}

pub fn copy(to: u64, from: u64, bytes: u64) {
    let mut contents = lock(&CONTENTS);
    let worthwhile = bytes <= MAX_KEPT_BYTES && contents.overlapping(from, from + bytes).next().is_some();
    let data =
        worthwhile.then(|| vec![0; bytes as usize]).and_then(|mut data| contents.read(from, &mut data).then_some(data));
    contents.write(to, bytes, data.as_deref());
}

pub fn read(address: u64, buffer: &mut [u8]) {
    let faithful = lock(&CONTENTS).read(address, buffer);
    if !faithful {
        notes::write("uncomputed-read");
    }
}

pub fn run_kernel(device: &Device) {
    *lock(&CONTENTS) = Contents { lossy: true, ..Contents::new() };
    device.note_launch();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_writes_read_back_as_they_would_from_memory() {
        let (mut contents, mut memory) = (Contents::new(), [0u8; 64]);
        for step in 1..200usize {
            let (start, length) = (step * 37 % 48, 1 + step * 11 % 16);
            memory[start..][..length].fill(step as u8);
            contents.write(start as u64, length as u64, Some(&vec![step as u8; length]));
            let mut seen = [0xff; 50];
            assert!(contents.read(7, &mut seen));
            assert_eq!(seen, memory[7..57]);
        }
    }
}
