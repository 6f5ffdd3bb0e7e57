//! Lets a program enter a folder, or execute a file, that is only in the scratch layer, where there is no overlay.
//!
//! The command serves the program's other system calls on files, but it cannot make these two for another process.
//! They are often made after `vfork`, so nothing here allocates.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::io::Write;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::next::next;

pub static IS_ON: AtomicBool = AtomicBool::new(false);

type Words = *const *const c_char;
type Buffer = [u8; libc::PATH_MAX as usize];

#[unsafe(no_mangle)]
extern "C" fn chdir(path: *const c_char) -> c_int {
    // SAFETY: the kernel checks the address, and the descriptor is this function's own.
    unsafe {
        if !IS_ON.load(Relaxed) {
            return libc::syscall(libc::SYS_chdir, path) as c_int;
        }
        let folder = libc::open(path, libc::O_PATH | libc::O_DIRECTORY | libc::O_CLOEXEC);
        if folder < 0 {
            return -1;
        }
        let result = libc::fchdir(folder);
        libc::close(folder);
        result
    }
}

/// The file that `path` stands for, if the kernel would not find that one itself. It may point into `buffer`.
fn locate(path: *const c_char, buffer: &mut Buffer) -> *const c_char {
    // SAFETY: the caller passed a C string, the descriptor is this function's own, and the sizes are the buffers'.
    unsafe {
        // A name with no slash is searched for on the PATH.
        if !IS_ON.load(Relaxed) || path.is_null() || !CStr::from_ptr(path).to_bytes().contains(&b'/') {
            return path;
        }
        let file = libc::open(path, libc::O_PATH | libc::O_CLOEXEC);
        if file < 0 {
            return path;
        }
        // The command gives a descriptor for reading exactly when it had to find the file itself.
        let is_plain = libc::fcntl(file, libc::F_GETFL) & libc::O_PATH != 0;
        let mut link = [0; 32];
        let _ = write!(&mut link[..], "/proc/self/fd/{file}");
        let size = if is_plain {
            0
        } else {
            libc::readlink(link.as_ptr().cast(), buffer.as_mut_ptr().cast(), buffer.len() - 1)
        };
        libc::close(file);
        if size > 0 { buffer.as_ptr().cast() } else { path }
    }
}

macro_rules! executing {
    ($($name:ident($($before:ident: $before_type:ty),*; $($after:ident: $after_type:ty),*);)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($before: $before_type,)* path: *const c_char, $($after: $after_type),*) -> c_int {
            let real = next!($name: extern "C" fn($($before_type,)* *const c_char, $($after_type),*) -> c_int);
            real($($before,)* locate(path, &mut [0; size_of::<Buffer>()]), $($after),*)
        }
    )*};
}

executing! {
    execv(; words: Words);
    execve(; words: Words, variables: Words);
    execvp(; words: Words);
    posix_spawn(pid: *mut c_int; actions: *const c_void, options: *const c_void, words: Words, variables: Words);
    posix_spawnp(pid: *mut c_int; actions: *const c_void, options: *const c_void, words: Words, variables: Words);
}
