//! Keeps `rename` working while files are protected. An overlay refuses to rename a folder that was there before, and each
//! overlay is a file system of its own, so both would fail with an error that the program never gets on the real disk.

use std::ffi::{CStr, CString, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::{env, fs, io};

#[unsafe(no_mangle)]
extern "C" fn rename(from: *const c_char, to: *const c_char) -> c_int {
    renameat(libc::AT_FDCWD, from, libc::AT_FDCWD, to)
}

#[unsafe(no_mangle)]
extern "C" fn renameat(from_folder: c_int, from: *const c_char, to_folder: c_int, to: *const c_char) -> c_int {
    let Err(error) = by_kernel(from_folder, from, to_folder, to) else { return 0 };
    let is_overlaid = || env::var_os("GPUALLOC_PROTECTED").is_some_and(|how| how == "overlay");
    let moved = if error.raw_os_error() == Some(libc::EXDEV) && is_overlaid() {
        let path = |folder, name| {
            // SAFETY: the kernel has just read it as a C string.
            let name = Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(name) }.to_bytes()));
            if folder == libc::AT_FDCWD {
                name.into()
            } else {
                Path::new(&format!("/proc/self/fd/{folder}")).join(name)
            }
        };
        by_copying(&path(from_folder, from), &path(to_folder, to))
    } else {
        Err(error)
    };
    let Err(error) = moved else { return 0 };
    // SAFETY: every thread has an `errno`.
    unsafe { *libc::__errno_location() = error.raw_os_error().unwrap_or(libc::EXDEV) };
    -1
}

fn by_kernel(from_folder: c_int, from: *const c_char, to_folder: c_int, to: *const c_char) -> io::Result<()> {
    // SAFETY: the kernel checks the addresses.
    let result = unsafe { libc::syscall(libc::SYS_renameat2, from_folder, from, to_folder, to, 0) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn by_copying(from: &Path, to: &Path) -> io::Result<()> {
    let found = fs::symlink_metadata(from)?;
    // These fail as `rename` would, for a folder that is not empty or a file in place of one.
    match if found.is_dir() { fs::remove_dir(to) } else { fs::remove_file(to) } {
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    if found.is_dir() {
        fs::create_dir(to)?;
        for entry in fs::read_dir(from)? {
            let name = entry?.file_name();
            let [from, to] = [from, to].map(|folder| folder.join(&name));
            let [old, new] = [&from, &to].map(|path| CString::new(path.as_os_str().as_bytes()).unwrap_or_default());
            by_kernel(libc::AT_FDCWD, old.as_ptr(), libc::AT_FDCWD, new.as_ptr())
                .or_else(|_| by_copying(&from, &to))?;
        }
        fs::set_permissions(to, found.permissions())?;
        return fs::remove_dir(from);
    }
    match found.file_type() {
        kind if kind.is_symlink() => symlink(fs::read_link(from)?, to)?,
        kind if kind.is_file() => drop(fs::copy(from, to)?),
        _ => return Err(io::Error::from_raw_os_error(libc::EXDEV)),
    }
    fs::remove_file(from)
}
