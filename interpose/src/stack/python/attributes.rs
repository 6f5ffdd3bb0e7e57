//! Where an instance keeps its attributes. Asking Python would make it a dict, which changes the object.

use super::interpreter::Interpreter;
use super::memory::{BASIC_SIZE, DICT_OFFSET, FLAGS, INLINE_VALUES, MANAGED_DICT, TYPE};

/// Reads the word at an offset from an address.
pub trait Words: Fn(usize, isize) -> Option<usize> + Copy {}
impl<F: Fn(usize, isize) -> Option<usize> + Copy> Words for F {}

pub enum Storage {
    Dict(usize),
    /// From 3.11 on, until something asks for the dict. The class has the keys.
    Values {
        keys: usize,
        values: usize,
        room: usize,
    },
}

/// None for an instance that has no attributes, or whose dict lies after a variable number of items.
pub fn storage(python: &Interpreter, object: usize, word: impl Words) -> Option<Storage> {
    let (minor, class) = (python.version.minor, word(object, TYPE as isize)?);
    let flags = word(class, FLAGS as isize)? as u64;
    let dict = |address: usize| (address != 0).then_some(Storage::Dict(address));
    if minor <= 10 || flags & MANAGED_DICT == 0 {
        let offset = Some(word(class, DICT_OFFSET as isize)? as isize).filter(|&offset| offset > 0)?;
        return dict(word(object, offset)?);
    }
    let values = |values: usize, room| {
        let keys = word(class, python.version.shared_keys as isize)?;
        (keys != 0 && values != 0).then_some(Storage::Values { keys, values, room })
    };
    match (minor, word(object, -24)?) {
        (11, 0) => values(word(object, -32)?, usize::MAX),
        (12, tagged) if tagged & 1 == 1 => values(tagged.wrapping_add(1), usize::MAX),
        (13.., 0) if flags & INLINE_VALUES != 0 => {
            let header = object + word(class, BASIC_SIZE as isize)?;
            let [room, _, _, is_valid, ..] = word(header, 0)?.to_le_bytes();
            values(header + 8, if is_valid != 0 { room.into() } else { 0 })
        }
        (_, address) => dict(address),
    }
}

/// The address of each attribute's name and value. A value is 0 if it is not set.
pub fn entries(
    python: &Interpreter,
    storage: Storage,
    word: impl Words,
) -> Option<impl Iterator<Item = (usize, usize)>> {
    let minor = python.version.minor;
    let (keys, values, room) = match storage {
        Storage::Values { keys, values, room } => (keys, values, room),
        Storage::Dict(dict) => {
            let values = word(dict, 40)?;
            (word(dict, 32)?, values.wrapping_add(if values != 0 && minor >= 13 { 8 } else { 0 }), usize::MAX)
        }
    };
    // Where the entries start and how many there are, then an entry's size and the place of its key.
    let (start, count, stride, key_at) = if minor <= 10 {
        let slots = word(keys, 8)?.min(1 << 15);
        (40 + slots * if slots <= 0xff { 1 } else { 2 }, word(keys, 32)?, 24, 8)
    } else {
        let [_, index_bytes_log2, kind, ..] = word(keys, 8)?.to_le_bytes();
        let (stride, key_at) = if kind == 0 { (24, 8) } else { (16, 0) };
        (32 + (1 << index_bytes_log2.min(20)), word(keys, 24)?, stride, key_at)
    };
    Some((0..count.min(room)).map_while(move |index| {
        let key = (start + index * stride + key_at) as isize;
        Some((word(keys, key)?, if values == 0 { word(keys, key + 8)? } else { word(values, index as isize * 8)? }))
    }))
}
