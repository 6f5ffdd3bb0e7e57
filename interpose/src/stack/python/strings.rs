//! Reads a Python string as UTF-8.

use alloc::vec::Vec;
use core::iter::repeat_n;

use gpualloc_account::heap;

use super::frames::TYPE;
use super::interpreter::Interpreter;

const LENGTH: usize = 16;
const STATE: usize = 32;
const MAX_CHARACTERS: usize = 1024;

/// `copy` fills a buffer from an address. None if the object is not a plain `str`.
pub fn read(python: &Interpreter, object: usize, copy: impl Fn(usize, &mut [u8]) -> Option<()>) -> Option<Vec<u8>> {
    let word = |offset: usize| {
        let mut bytes = [0; 8];
        copy(object.checked_add(offset)?, &mut bytes).map(|()| usize::from_le_bytes(bytes))
    };
    let state = word(TYPE).filter(|&class| class == python.str_type).and_then(|_| word(STATE))?;
    let (width, compact, ascii) = (state >> 2 & 7, state >> 5 & 1 != 0, state >> 6 & 1 != 0);
    if !compact || ![1, 2, 4].contains(&width) {
        return None;
    }
    let [ascii_start, other_start] = python.version.characters;
    let mut units = heap::collect(repeat_n(0, word(LENGTH)?.min(MAX_CHARACTERS) * width))?;
    copy(object + if ascii { ascii_start } else { other_start }, &mut units)?;

    heap::collect(units.chunks(width).flat_map(|unit| {
        let point = unit.iter().rfold(0, |point, &byte| point << 8 | u32::from(byte));
        let mut bytes = [0; 4];
        let length = char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER).encode_utf8(&mut bytes).len();
        bytes.into_iter().take(length)
    }))
}
