//! The calling thread's Python frames. They stand still while it is in a hook, so the GIL is not needed.

mod frames;
mod interpreter;
mod strings;
mod thread_name;
mod versions;

use gpualloc_stats::layout::{Id, MAX_FRAMES};
pub use interpreter::{detect, forget};
pub use thread_name::thread_name;

use gpualloc_account::Names;

/// None if the thread has no Python frames.
#[inline]
pub fn fingerprint() -> Option<u64> {
    frames::fingerprint(interpreter::current()?, MAX_FRAMES)
}

/// Gives each frame's code record and line, innermost first.
pub fn describe(names: &Names, mut each: impl FnMut((Id, u32))) {
    let Some(python) = interpreter::current() else { return };
    frames::walk(python, MAX_FRAMES, |frame| {
        let code = names.code(frame.code_key(), || Some(frame.name_and_file()));
        if let Some(code) = code {
            each((code, frame.line()));
        }
    });
}
