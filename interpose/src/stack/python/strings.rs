//! Reads a Python string as UTF-8.

use alloc::vec::Vec;
use core::iter::repeat_n;

use gpualloc_account::heap;

use super::interpreter::Interpreter;
use super::memory::{TYPE, field};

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

/// Empty if the object is not a plain `str`.
///
/// # Safety
/// The object must be alive.
pub unsafe fn read_alive(python: &Interpreter, object: usize) -> Vec<u8> {
    let copy = |from: usize, to: &mut [u8]| {
        // SAFETY: only the parts of a string are copied.
        to.copy_from_slice(unsafe { core::slice::from_raw_parts(from as *const u8, to.len()) });
        Some(())
    };
    read(python, object, copy).unwrap_or_default()
}

/// The characters in place. Empty unless the object is a plain `str` in ASCII.
///
/// # Safety
/// The object must be alive for `'a`.
pub unsafe fn ascii<'a>(python: &Interpreter, object: usize) -> &'a [u8] {
    const COMPACT_ASCII: u32 = 3 << 5;
    // SAFETY: the caller's promise, and each check allows the next read.
    unsafe {
        if field::<usize>(object, TYPE) != python.str_type
            || field::<u32>(object, STATE) & COMPACT_ASCII != COMPACT_ASCII
        {
            return &[];
        }
        core::slice::from_raw_parts((object + python.version.characters[0]) as *const u8, field(object, LENGTH))
    }
}
