//! What device memory holds.
//!
//! Small copies from the host are kept until the next kernel, which may have written anywhere. Ranges with a shadow
//! last. All else reads as zeros: stale bytes would send programs down paths that they never take on a GPU.

use std::collections::BTreeMap;
use std::ops::Range;
use std::slice;
use std::sync::Mutex;

use super::device::Device;
use super::shadows::{Shadow, Shadows};
use super::{lock, notes};

const MAX_KEPT_BYTES: u64 = 16 << 20;
const MAX_TOTAL_BYTES: usize = 64 << 20;

/// Takes the place of the note when the host reads values that are not exact, and may change them.
pub type Observer = extern "C" fn(*mut u8, usize);

static CONTENTS: Mutex<Contents> = Mutex::new(Contents::new());
pub static OBSERVER: Mutex<Option<Observer>> = Mutex::new(None);

struct Contents {
    /// They are exact, and never overlap.
    pieces: BTreeMap<u64, Piece>,
    total_bytes: usize,
    /// Whether any memory should hold something that was never computed or kept.
    lossy: bool,
    kernels_run: u64,
    shadows: Shadows,
}

/// A fill keeps only its pattern, since frameworks clear many megabytes in each step.
struct Piece {
    bytes: u64,
    /// It repeats to the piece's end.
    pattern: Vec<u8>,
}

impl Piece {
    fn part(&self, from: u64, to: u64) -> Self {
        let bytes = to.saturating_sub(from);
        let mut pattern = vec![0; self.pattern.len().min(bytes as usize)];
        repeat_into(&mut pattern, &self.pattern, from as usize);
        Self { bytes, pattern }
    }
}

/// Fills `buffer` with an endless repetition of `pattern`, less its first `skipped` bytes.
fn repeat_into(buffer: &mut [u8], pattern: &[u8], skipped: usize) {
    let first = &pattern[skipped % pattern.len()..];
    let (head, rest) = buffer.split_at_mut(first.len().min(buffer.len()));
    head.copy_from_slice(&first[..head.len()]);
    rest.chunks_mut(pattern.len()).for_each(|chunk| chunk.copy_from_slice(&pattern[..chunk.len()]));
}

impl Contents {
    const fn new() -> Self {
        Self { pieces: BTreeMap::new(), total_bytes: 0, lossy: false, kernels_run: 0, shadows: Shadows::new() }
    }

    fn overlapping(&self, start: u64, end: u64) -> impl Iterator<Item = (u64, &Piece)> {
        let pieces = self.pieces.range(..end).rev().map(|(&at, piece)| (at, piece));
        pieces.take_while(move |(at, piece)| at + piece.bytes > start)
    }

    fn insert(&mut self, address: u64, piece: Piece) {
        if piece.bytes > 0 {
            self.total_bytes += piece.pattern.len();
            self.pieces.insert(address, piece);
        }
    }

    fn remove_pieces(&mut self, start: u64, end: u64) {
        for at in self.overlapping(start, end).map(|(at, _)| at).collect::<Vec<_>>() {
            let Some(piece) = self.pieces.remove(&at) else { continue };
            self.total_bytes -= piece.pattern.len();
            self.insert(at, piece.part(0, start.saturating_sub(at)));
            self.insert(end, piece.part(end - at, piece.bytes));
        }
    }

    fn write(&mut self, start: u64, bytes: u64, data: Option<&[u8]>, is_exact: bool) {
        self.remove_pieces(start, start + bytes);
        let mut shadowed = false;
        self.shadows.visit(start, bytes, |part, values, exact| {
            match data {
                Some(data) => repeat_into(values, data, part.start),
                None => values.fill(0),
            }
            exact.fill((is_exact && data.is_some()).into());
            shadowed = true;
        });
        let has_room = bytes <= MAX_KEPT_BYTES && self.total_bytes + data.map_or(0, <[u8]>::len) <= MAX_TOTAL_BYTES;
        match data.filter(|_| is_exact && has_room && !shadowed) {
            Some(data) => self.insert(start, Piece { bytes, pattern: data.to_vec() }),
            None => self.lossy = true,
        }
    }

    /// Copies what pieces hold of a range, and gives the parts of the buffer that they filled.
    fn read_pieces(&self, start: u64, buffer: &mut [u8]) -> Vec<Range<usize>> {
        let end = start + buffer.len() as u64;
        let copy = |(at, piece): (u64, &Piece)| {
            let (from, to) = (at.max(start), (at + piece.bytes).min(end));
            let part = (from - start) as usize..(to - start) as usize;
            repeat_into(&mut buffer[part.clone()], &piece.pattern, (from - at) as usize);
            part
        };
        self.overlapping(start, end).map(copy).collect()
    }

    /// Tells whether `buffer` is what a GPU could have given.
    fn read(&mut self, start: u64, buffer: &mut [u8]) -> bool {
        buffer.fill(0);
        let mut known: usize = self.read_pieces(start, buffer).iter().map(Range::len).sum();
        self.shadows.visit(start, buffer.len() as u64, |part, values, exact| {
            buffer[part].copy_from_slice(values);
            known += if exact.contains(&0) { 0 } else { exact.len() };
        });
        known == buffer.len() || !self.lossy
    }
}

/// `data` repeats to fill the range. `None` stands for data that is unknown, or too large to keep.
pub fn write(address: u64, bytes: u64, data: Option<&[u8]>, is_exact: bool) {
    lock(&CONTENTS).write(address, bytes, data, is_exact);
}

pub fn copy(to: u64, from: u64, bytes: u64) {
    let mut contents = lock(&CONTENTS);
    let holds_any = contents.overlapping(from, from + bytes).next().is_some() || contents.shadows.touch(from, bytes);
    let mut data = (holds_any && bytes <= MAX_KEPT_BYTES).then(|| vec![0; bytes as usize]);
    let is_exact = data.as_mut().is_some_and(|data| contents.read(from, data));
    contents.write(to, bytes, data.as_deref(), is_exact);
}

/// Tells whether the values are exact.
pub fn read(address: u64, buffer: &mut [u8]) -> bool {
    lock(&CONTENTS).read(address, buffer)
}

/// A read by the program itself.
pub fn copy_to_host(address: u64, buffer: &mut [u8]) {
    if !read(address, buffer) {
        let observer = *lock(&OBSERVER);
        match observer {
            Some(observer) => observer(buffer.as_mut_ptr(), buffer.len()),
            None => notes::write("uncomputed-read"),
        }
    }
}

/// The shadow, whose buffers are all zeros, starts with what is known of its range.
pub fn attach(address: u64, shadow: Shadow) {
    let mut contents = lock(&CONTENTS);
    // SAFETY: the caller gave two buffers of this length.
    let [values, exact] = [shadow.values, shadow.exact]
        .map(|buffer| unsafe { slice::from_raw_parts_mut(buffer as *mut u8, shadow.bytes as usize) });
    contents.read_pieces(address, values).into_iter().for_each(|part| exact[part].fill(1));
    contents.remove_pieces(address, address + shadow.bytes);
    contents.shadows.attach(address, shadow);
}

pub fn detach(address: u64, values: usize) {
    lock(&CONTENTS).shadows.detach(address, values);
}

pub fn kernels_run() -> u64 {
    lock(&CONTENTS).kernels_run
}

pub fn run_kernel(device: &Device) {
    let mut contents = lock(&CONTENTS);
    contents.pieces.clear();
    (contents.total_bytes, contents.lossy) = (0, true);
    contents.kernels_run += 1;
    drop(contents);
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
            let pattern: Vec<u8> = (0..[1, 4, length][step % 3]).map(|index| (step + index) as u8).collect();
            memory[start..][..length].iter_mut().zip(pattern.iter().cycle()).for_each(|(byte, new)| *byte = *new);
            contents.write(start as u64, length as u64, Some(&pattern), true);
            let mut seen = [0xff; 50];
            assert!(contents.read(7, &mut seen));
            assert_eq!(seen, memory[7..57]);
        }
    }
}
