//! The name of a `threading.Thread`.
//!
//! Other threads can change its attributes meanwhile, so the kernel does the reading: a stale pointer gives an error
//! and not a fault.

use alloc::vec::Vec;

use super::interpreter::{self, Interpreter};
use super::{attributes, frames, strings};
use crate::foreign;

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
    let mut all = attributes::entries(python, attributes::storage(python, object, word)?, word)?.take(MAX_ATTRIBUTES);
    all.find(|&(key, _)| strings::read(python, key, copy).is_some_and(|key| key == name)).map(|(_, value)| value)
}

fn word(base: usize, offset: isize) -> Option<usize> {
    let mut bytes = [0; size_of::<usize>()];
    copy(base.checked_add_signed(offset)?, &mut bytes).map(|()| usize::from_ne_bytes(bytes))
}

fn copy(from: usize, to: &mut [u8]) -> Option<()> {
    foreign::copy_by_kernel(from, to).ok()
}
