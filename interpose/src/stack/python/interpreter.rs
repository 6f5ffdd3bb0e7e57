//! Finds the process's CPython, if it has one whose layout is known.

use core::ffi::{CStr, c_char, c_int};
use core::mem::{transmute, transmute_copy};
use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Release};

use gpualloc_account::heap;
use gpualloc_stats::layout::Note;
use gpualloc_stats::write::StatsFile;

use super::api::Api;
use super::versions::{VERSIONS, Version};
use crate::foreign::Reader;
use crate::loader::{self, Watch};

/// None of these functions needs the GIL for the way in which it is used here.
pub struct Interpreter {
    pub version: &'static Version,
    pub thread_state: extern "C" fn() -> usize,
    pub is_finalizing: extern "C" fn() -> c_int,
    pub line_of: extern "C" fn(usize, c_int) -> c_int,
    pub hash: extern "C" fn(usize) -> u64,
    pub code_type: usize,
    pub str_type: usize,
    pub bytes_type: usize,
    /// 3.11.0 frees a returning frame's variables while other threads can still find that frame.
    pub shows_dying_frames: bool,
    pub api: Api,
}

static FOUND: AtomicPtr<Interpreter> = AtomicPtr::new(ptr::null_mut());

pub fn current() -> Option<&'static Interpreter> {
    // SAFETY: it is null or leaked.
    unsafe { FOUND.load(Acquire).as_ref() }
}

/// Called for each new thread and site, since a program can load Python at any time.
pub fn detect(stats: &StatsFile) {
    if current().is_some() {
        return;
    }
    static WATCH: Watch = Watch::new();
    let Some(get_version) =
        WATCH.search(|libraries| libraries.iter().find_map(|library| library.address_of("Py_GetVersion")))
    else {
        return;
    };
    if code_type().is_some_and(|class| !has_started(class)) {
        return;
    }
    // SAFETY: it gives a static string such as "3.12.1 (main, …".
    let text = unsafe { CStr::from_ptr(transmute::<usize, extern "C" fn() -> *const c_char>(get_version)()) };
    let text = text.to_bytes().split(|&byte| byte == b'(').next().unwrap_or_default().trim_ascii();
    match known_version(text).and_then(|version| load(version, text.starts_with(b"3.11.0"))).map(heap::leak) {
        Some(Some(interpreter)) => FOUND.store(ptr::from_ref(interpreter).cast_mut(), Release),
        Some(None) => stats.note(Note::Missed, None),
        None => stats.note(Note::UnknownPython, Some(text)),
    }
}

/// Another thread may still be loading Python, and then none of its functions can be called. Python marks its classes
/// as ready when it starts. Their flags lie further on in builds whose objects have longer headers.
fn has_started(class: usize) -> bool {
    const READY: u64 = 1 << 12;
    [168, 184]
        .into_iter()
        .filter_map(|offset| Reader::CHECKED.read::<u64>(class + offset))
        .any(|flags| flags >> 32 == 0 && flags & READY != 0)
}

/// After an unload, which may have been Python's.
pub fn forget() {
    if current().is_some_and(|known| code_type() != Some(known.code_type)) {
        FOUND.store(ptr::null_mut(), Release);
    }
}

/// Alphas and betas may differ from their release.
fn known_version(text: &[u8]) -> Option<&'static Version> {
    let (minor, patch) = str::from_utf8(text).ok()?.strip_prefix("3.")?.split_once('.')?;
    let released = !patch.split(' ').next()?.contains(['a', 'b']);
    VERSIONS.iter().find(|version| released && minor.parse() == Ok(version.minor))
}

fn load(version: &'static Version, shows_dying_frames: bool) -> Option<Interpreter> {
    let python = loader::find_map(|library| library.address_of("Py_GetVersion").map(|_| *library))?;
    // An executable that embeds Python has its own copies of the types that it uses.
    let symbol = |name| loader::startup().take(1).chain([python]).find_map(|library| library.address_of(name));
    // Only free-threaded builds and those that trace references have these, and their objects have other headers.
    if symbol("_Py_DecRefShared").or_else(|| symbol("PyModule_Create2TraceRefs")).is_some() {
        return None;
    }
    let finalizing = symbol("Py_IsFinalizing").or_else(|| symbol("_Py_IsFinalizing"))?;
    // SAFETY: these are their signatures in every version listed.
    unsafe {
        Some(Interpreter {
            version,
            shows_dying_frames,
            thread_state: transmute_copy(&symbol("PyGILState_GetThisThreadState")?),
            is_finalizing: transmute_copy(&finalizing),
            line_of: transmute_copy(&symbol("PyCode_Addr2Line")?),
            hash: transmute_copy(&symbol("PyObject_Hash")?),
            code_type: symbol("PyCode_Type")?,
            str_type: symbol("PyUnicode_Type")?,
            bytes_type: symbol("PyBytes_Type")?,
            api: Api::load(symbol)?,
        })
    }
}

fn code_type() -> Option<usize> {
    loader::find_map(|library| library.address_of("PyCode_Type"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_released_versions_in_the_table_are_known() {
        let minor = |text: &str| known_version(text.as_bytes()).map(|version| version.minor);
        assert_eq!(minor("3.9.18 | packaged by conda-forge |"), Some(9));
        assert_eq!(minor("3.14.0rc2"), Some(14));
        assert_eq!(["3.8.20", "3.16.0", "3.14.0b1", "2.7.18", "4.11.0", ""].map(minor), [None; 6]);
    }
}
