//! The calling thread's Python frames. They stand still while it is in a hook, so the GIL is not needed.

mod api;
mod attributes;
mod frames;
mod interpreter;
mod memory;
mod objects;
mod references;
mod roots;
mod strings;
mod thread_name;
mod versions;

pub use frames::{Frame, Frames};
use gpualloc_stats::layout::{Id, MAX_FRAMES};
pub use interpreter::{detect, forget};
pub use objects::{Gil, Object, Weak};
pub use references::{Form, Reference};
pub use thread_name::thread_name;

use gpualloc_account::Names;

/// None if the thread has no Python frames.
pub fn fingerprint() -> Option<u64> {
    Frames::new().read()
}

pub fn is_present() -> bool {
    interpreter::current().is_some()
}

/// At exit, the frames of daemon threads are freed while those threads run on.
pub fn is_ending() -> bool {
    interpreter::current().is_none_or(|python| (python.is_finalizing)() != 0)
}

/// Has the main thread call `function` with the GIL, between two of its instructions. It never waits for the GIL.
pub fn call_later(function: extern "C" fn(usize) -> core::ffi::c_int) -> bool {
    // On a thread that Python knows, the interpreter cannot go away between the check and the call unnoticed.
    let python = interpreter::current().filter(|python| (python.thread_state)() != 0 && !is_ending());
    python.is_some_and(|python| (python.api.call_later)(function, 0) == 0)
}

/// Gives up to `most` frames, innermost first.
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
