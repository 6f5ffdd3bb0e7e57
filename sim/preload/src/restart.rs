//! Starts a program again if its own search path has led it to NVIDIA's libraries before ours could be loaded.
//!
//! The second time ours are preloaded, so their functions come first. That is not done for every program, since the
//! runtimes of CUDA 12 and 13 have functions of the same names.

use std::env;
use std::ffi::{CStr, CString, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Holds `LD_PRELOAD` as it was, which the program's children must get.
const BEFORE_VARIABLE: &str = "GPUALLOC_SIM_PRELOAD";

/// `names` are those of the libraries in `folder`. Call it from the constructor, before any of them is loaded.
pub fn if_too_late(folder: &Path, names: &[CString], arguments: *const *const c_char) {
    if let Some(before) = env::var_os(BEFORE_VARIABLE) {
        // SAFETY: the constructor of a preloaded library runs before the program can start a thread.
        return unsafe {
            env::set_var("LD_PRELOAD", before);
            env::remove_var(BEFORE_VARIABLE);
        };
    }
    let others = loaded_paths().into_iter().filter(|path| path.parent() != Some(folder));
    let is_simulated = |name: &&OsStr| names.iter().any(|known| known.as_bytes() == name.as_bytes());
    let ours: Vec<PathBuf> =
        others.filter_map(|path| Some(folder.join(path.file_name().filter(is_simulated)?))).collect();
    let (Some(before), Ok(program), false) = (env::var_os("LD_PRELOAD"), env::current_exe(), ours.is_empty()) else {
        return;
    };
    let (Ok(all), Ok(program)) =
        (env::join_paths(env::split_paths(&before).chain(ours)), CString::new(program.as_os_str().as_bytes()))
    else {
        return;
    };
    // SAFETY: there is no other thread, and the arguments are those that the loader gave the constructor.
    unsafe {
        env::set_var(BEFORE_VARIABLE, before);
        env::set_var("LD_PRELOAD", all);
        libc::execv(program.as_ptr(), arguments);
    }
}

fn loaded_paths() -> Vec<PathBuf> {
    extern "C" fn add(library: *mut libc::dl_phdr_info, _bytes: usize, paths: *mut libc::c_void) -> i32 {
        // SAFETY: the loader describes a library, whose name is a C string, and passes on the list below.
        unsafe {
            (*paths.cast::<Vec<PathBuf>>())
                .push(OsStr::from_bytes(CStr::from_ptr((*library).dlpi_name).to_bytes()).into())
        };
        0
    }
    let mut paths: Vec<PathBuf> = Vec::new();
    // SAFETY: the list outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut paths).cast()) };
    paths
}
