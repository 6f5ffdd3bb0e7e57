//! Names the phases of a CUDA program in Rust. Copy `mod gpualloc` into yours; it needs no crate.
//!
//!     rustc --edition 2024 examples/regions.rs -L /usr/local/cuda/lib64 -l cudart
//!     gpualloc run -- ./regions

use std::ffi::{c_int, c_void};
use std::ptr;

mod gpualloc {
    use std::ffi::{CStr, c_char, c_void};
    use std::sync::LazyLock;
    use std::{mem, ptr};

    type Begin = unsafe extern "C" fn(name: *const c_char) -> u64;
    type End = unsafe extern "C" fn(region: u64, peaks: *mut c_void, capacity: usize) -> usize;

    unsafe extern "C" {
        fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
    }

    /// None unless `gpualloc run` started this process.
    static TRACKER: LazyLock<Option<(Begin, End)>> = LazyLock::new(|| {
        // SAFETY: a null handle is RTLD_DEFAULT, and these are the functions' types.
        unsafe {
            let begin: Option<Begin> = mem::transmute(dlsym(ptr::null_mut(), c"gpualloc_v1_region_begin".as_ptr()));
            let end: Option<End> = mem::transmute(dlsym(ptr::null_mut(), c"gpualloc_v1_region_end".as_ptr()));
            begin.zip(end)
        }
    });

    /// It ends when it is dropped.
    #[must_use]
    pub struct Region(u64);

    pub fn region(name: &CStr) -> Region {
        // SAFETY: the name is a string, which the tracker copies.
        Region(TRACKER.map_or(0, |(begin, _)| unsafe { begin(name.as_ptr()) }))
    }

    impl Drop for Region {
        fn drop(&mut self) {
            if let Some((_, end)) = *TRACKER {
                // SAFETY: with no room given, nothing is written.
                unsafe { end(self.0, ptr::null_mut(), 0) };
            }
        }
    }
}

unsafe extern "C" {
    safe fn cudaMalloc(block: &mut *mut c_void, bytes: usize) -> c_int;
    fn cudaFree(block: *mut c_void) -> c_int;
}

struct Block(*mut c_void);

fn allocate(mebibytes: usize) -> Block {
    let mut block = ptr::null_mut();
    assert_eq!(cudaMalloc(&mut block, mebibytes << 20), 0, "cudaMalloc failed");
    Block(block)
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: it came from cudaMalloc, and is freed once.
        unsafe { cudaFree(self.0) };
    }
}

fn main() {
    let _matrix = {
        let _load = gpualloc::region(c"load");
        allocate(64)
    };
    let _solve = gpualloc::region(c"solve");
    let _workspace = allocate(192);
}
