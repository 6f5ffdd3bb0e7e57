//! The one library that `--simulate` preloads.
//!
//! A framework's own search path leads to the NVIDIA libraries that pip installed beside it, and beats
//! `LD_LIBRARY_PATH`. But the loader never searches for a name that it has already loaded, so this loads each of ours
//! by name at the start. It loads them locally, so that no program sees a symbol that it did not ask for.

mod arch;
mod exits;
mod forks;
mod marked_tensors;
mod network;
mod next;
mod redirected;
mod rename;
mod restart;

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::{env, fs, iter};

use gpualloc_sim_machine::own_path;

/// These belong to the system and have no copy beside a framework, so they can load late, as on a real machine.
const DRIVER_LIBRARIES: [&[u8]; 2] = [b"libcuda.so", b"libnvidia-ml.so"];

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn(c_int, *const *const c_char) = start;

extern "C" fn start(_count: c_int, arguments: *const *const c_char) {
    redirected::IS_ON.store(env::var_os("GPUALLOC_PROTECTED").is_some_and(|how| how == "redirect"), Ordering::Relaxed);
    network::closed_ports();
    exits::start();
    if let Some(folder) = own_path().as_deref().and_then(Path::parent) {
        let names = names_to_load(folder);
        restart::if_too_late(folder, &names, arguments);
        for name in names {
            // SAFETY: the name is that of a simulated library, and none has a constructor.
            unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_LOCAL) };
        }
        put_first_on_python_path(&folder.join("python"));
    }
}

/// Done in every process, since scripts often replace `PYTHONPATH` before they start Python.
fn put_first_on_python_path(ours: &Path) {
    let given = env::var_os("PYTHONPATH").filter(|given| !given.is_empty());
    let others = given.iter().flat_map(env::split_paths).filter(|path| path != ours);
    if let Ok(joined) = env::join_paths(iter::once(ours.to_owned()).chain(others)) {
        // SAFETY: the constructor of a preloaded library runs before the program can start a thread.
        unsafe { env::set_var("PYTHONPATH", joined) };
    }
}

fn names_to_load(folder: &Path) -> Vec<CString> {
    let is_searched = env::split_paths(&env::var_os("LD_LIBRARY_PATH").unwrap_or_default()).any(|path| path == folder);
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<Vec<u8>> = entries.map(|entry| entry.file_name().into_vec()).collect();
    names.retain(|name| name.starts_with(b"lib") && !name.starts_with(b"libgpualloc"));
    names.retain(|name| !(is_searched && DRIVER_LIBRARIES.iter().any(|driver| name.starts_with(driver))));
    // A library goes by the first of its names to be loaded, which should be one with a version.
    names.sort_by_key(|name| (name.ends_with(b".so"), name.clone()));
    names.into_iter().filter_map(|name| CString::new(name).ok()).collect()
}

/// JAX uses CUDA only if Python finds the driver's device file. This is the `stat` that Python calls.
#[unsafe(no_mangle)]
extern "C" fn stat64(path: *const c_char, status: *mut c_void) -> c_int {
    // SAFETY: the caller passed a C string and room for the status, which the kernel lays out as the C library does.
    unsafe {
        let is_control_file = !path.is_null() && CStr::from_ptr(path) == c"/dev/nvidiactl";
        let path = if is_control_file { c"/dev/null".as_ptr() } else { path };
        libc::syscall(libc::SYS_newfstatat, libc::AT_FDCWD, path, status, 0) as c_int
    }
}

/// The same for a Python that was built for glibc before 2.33.
#[unsafe(no_mangle)]
extern "C" fn __xstat64(_version: c_int, path: *const c_char, status: *mut c_void) -> c_int {
    stat64(path, status)
}
