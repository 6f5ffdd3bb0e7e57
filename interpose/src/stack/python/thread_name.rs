//! The name of a `threading.Thread`.
//!
//! Other threads can change its attributes meanwhile, so the kernel does the reading: a stale pointer gives an error
//! and not a fault.

use alloc::vec::Vec;

use super::frames::{self, TYPE};
use super::interpreter::{self, Interpreter};
use super::strings;
use crate::foreign::{self, copy};

const MAX_DEPTH: usize = 4096;
const MAX_ATTRIBUTES: usize = 256;

/// None for the main thread, and for threads that `threading` did not start.
pub fn thread_name() -> Option<Vec<u8>> {
    let python = interpreter::current()?;
    let (mut depth, mut outermost) = (0, None);
    frames::walk(python, MAX_DEPTH, |_| depth += 1);
    frames::walk(python, MAX_DEPTH, |frame| {
        depth -= 1;
        if depth == 0 {
            outermost = Some((frame.address, frame.name_and_file()));
        }
    });
    let (frame, _) = outermost.filter(|(_, [name, file])| name == b"_bootstrap" && file.ends_with(b"threading.py"))?;
    let this = word(frame, python.version.frame.locals as isize)? & !3;
    strings::read(python, attribute(python, this, b"_name")?, copy).filter(|name| !name.is_empty())
}

fn attribute(python: &Interpreter, object: usize, name: &[u8]) -> Option<usize> {
    let (keys, values) = storage(python, object)?;
    // Where the entries start and how many there are, then an entry's size and the place of its key.
    let (entries, count, stride, key_at) = if python.version.minor <= 10 {
        let slots = word(keys, 8)?.min(1 << 15);
        (40 + slots * if slots <= 0xff { 1 } else { 2 }, word(keys, 32)?, 24, 8)
    } else {
        let [_, index_bytes_log2, kind, ..] = word(keys, 8)?.to_le_bytes();
        let (stride, key_at) = if kind == 0 { (24, 8) } else { (16, 0) };
        (32 + (1 << index_bytes_log2.min(20)), word(keys, 24)?, stride, key_at)
    };
    let key_of = |index: usize| (entries + index * stride + key_at) as isize;
    let is_wanted = |&index: &usize| {
        word(keys, key_of(index)).and_then(|key| strings::read(python, key, copy)).is_some_and(|key| key == name)
    };
    let index = (0..count.min(MAX_ATTRIBUTES)).find(is_wanted)?;
    if values == 0 { word(keys, key_of(index) + 8) } else { word(values, index as isize * 8) }
}

/// The keys of an instance's attributes, and their values if those are kept apart.
fn storage(python: &Interpreter, object: usize) -> Option<(usize, usize)> {
    const DICT_OFFSET: isize = 288;
    let (minor, class) = (python.version.minor, word(object, TYPE as isize)?);
    let values_header = if minor >= 13 { 8 } else { 0 };
    let in_dict = |dict| {
        let values = word(dict, 40)?;
        Some((word(dict, 32)?, if values == 0 { 0 } else { values.wrapping_add(values_header) }))
    };
    let shared = |values| Some((word(class, python.version.shared_keys as isize)?, values));
    match (minor, word(object, -24)) {
        (..=10, _) => in_dict(word(object, word(class, DICT_OFFSET)? as isize)?),
        (11, Some(0)) => shared(word(object, -32)?),
        (12, Some(tagged)) if tagged & 1 == 1 => shared(tagged.wrapping_add(1)),
        (13.., Some(0)) => shared(object + 16 + values_header),
        (_, dict) => in_dict(dict?),
    }
}

fn word(base: usize, offset: isize) -> Option<usize> {
    foreign::read(base.checked_add_signed(offset)?)
}
