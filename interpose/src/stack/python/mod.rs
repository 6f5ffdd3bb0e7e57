//! The calling thread's Python frames. They stand still while it is in a hook, so the GIL is not needed.

mod frames;
mod interpreter;
mod objects;
mod strings;
mod thread_name;
mod versions;

pub use frames::{Frame, Frames};
use gpualloc_stats::layout::{Id, MAX_FRAMES};
pub use interpreter::{detect, forget};
pub use objects::{Gil, Object, Weak};
pub use thread_name::thread_name;

use gpualloc_account::Names;

/// None if the thread has no Python frames.
#[inline]
pub fn fingerprint() -> Option<u64> {
    Frames::new().read()
}

#[inline]
pub fn is_present() -> bool {
    interpreter::current().is_some()
}

/// At exit, the frames of daemon threads are freed while those threads run on.
#[inline]
pub fn is_ending() -> bool {
    interpreter::current().is_none_or(|python| (python.is_finalizing)() != 0)
}

/// Gives up to `most` frames, innermost first.
#[inline]
pub fn walk(most: usize, each: impl FnMut(&Frame)) {
    if let Some(python) = interpreter::current() {
        frames::walk(python, most, each);
    }
}

/// Gives each frame's code record and line, innermost first.
pub fn describe(names: &Names, mut each: impl FnMut((Id, u32))) {
    walk(MAX_FRAMES, |frame| {
        if let Some(code) = names.code(frame.code_key(), || Some(frame.name_and_file())) {
            each((code, frame.line()));
        }
    });
}
