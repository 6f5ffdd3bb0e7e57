//! What a stub can do. Arguments are numbered from 1.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use gpualloc_sim_machine::{note, run_kernel};

pub const SUCCESS: usize = 0;
const WORDS: usize = 24;

/// The last call that set each handle, for callers that ask what they have set.
static SETTINGS: Mutex<BTreeMap<usize, Call>> = Mutex::new(BTreeMap::new());

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Handles must differ: PyTorch keeps a cuBLAS workspace for each.
pub fn new_handle() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(1 << 40);
    NEXT.fetch_add(16, Relaxed)
}

/// The arguments that are no floats.
#[derive(Clone, Copy)]
pub struct Call([usize; WORDS]);

/// `cudnnConvolutionFwdAlgoPerf_t` and its two siblings.
#[repr(C)]
#[derive(Default)]
struct Performance {
    algorithm: u32,
    status: u32,
    milliseconds: f32,
    workspace_bytes: usize,
    deterministic: u32,
    math_type: u32,
    reserved: [u32; 3],
}

impl Call {
    #[inline(always)]
    pub fn of(words: &[usize]) -> Self {
        Self(std::array::from_fn(|place| words.get(place).copied().unwrap_or(0)))
    }

    pub fn word(&self, argument: usize) -> usize {
        self.0[argument - 1]
    }

    /// An argument of 32 bits.
    pub fn number(&self, argument: usize) -> usize {
        self.word(argument) as u32 as usize
    }

    /// The caller's array. It is empty if the pointer is null.
    pub fn items<'a, T>(&self, argument: usize, count: usize) -> &'a mut [T] {
        let start = self.word(argument) as *mut T;
        // SAFETY: each use names an argument that the library's header declares as an array of so many of this type.
        if start.is_null() { &mut [] } else { unsafe { std::slice::from_raw_parts_mut(start, count) } }
    }

    #[inline(always)]
    pub fn returns(self, code: usize) -> usize {
        code
    }

    #[inline(always)]
    pub fn text(self, text: &'static CStr) -> usize {
        text.as_ptr() as usize
    }

    #[inline(always)]
    pub fn put<T>(&self, argument: usize, value: T) -> usize {
        let place = self.word(argument) as *mut T;
        if !place.is_null() {
            // SAFETY: the lists name only arguments that the library's header declares as outputs of this type.
            unsafe { ptr::write_unaligned(place, value) };
        }
        SUCCESS
    }

    pub fn put_text(self, argument: usize, text: &'static CStr) -> usize {
        self.put(argument, text.as_ptr())
    }

    pub fn create(self, argument: usize) -> usize {
        self.put(argument, new_handle())
    }

    /// cuFFT's handles have 32 bits. A plan that is made in one call takes its workspace itself.
    pub fn create_plan(self) -> usize {
        note(c"workspace cuFFT");
        self.put(1, new_handle() as u32 | 1)
    }

    /// Asks for none, in outputs of 64 and of 32 bits, and leaves `doubt` as a note.
    pub fn workspace(self, doubt: &CStr, wide: &[usize], narrow: &[usize]) -> usize {
        note(doubt);
        narrow.iter().for_each(|&argument| _ = self.put(argument, 0i32));
        self.zeros(wide)
    }

    pub fn zeros(self, arguments: &[usize]) -> usize {
        arguments.iter().for_each(|&argument| _ = self.put(argument, 0usize));
        SUCCESS
    }

    /// Fills a buffer with zeros. The output for the bytes written follows its size.
    pub fn cleared(self, buffer: usize, bytes: usize) -> usize {
        self.items::<u8>(buffer, self.word(bytes)).fill(0);
        self.put(bytes + 1, self.word(bytes))
    }

    pub fn remember(self) -> usize {
        if self.word(1) != 0 {
            lock(&SETTINGS).insert(self.word(1), self);
        }
        SUCCESS
    }

    pub fn remembered(handle: usize) -> Option<Self> {
        lock(&SETTINGS).get(&handle).copied()
    }

    pub fn recall(self) -> usize {
        self.put(2, Self::remembered(self.word(1)).map_or(0, |set| set.number(2) as u32))
    }

    pub fn forget(self) -> usize {
        lock(&SETTINGS).remove(&self.word(1));
        SUCCESS
    }

    /// For calls that take a `libraryPropertyType`.
    pub fn property(self, version: [i32; 3]) -> usize {
        self.put(2, version[self.number(1).min(2)])
    }

    pub fn version_in_two(self, major: i32, minor: i32) -> usize {
        self.put(1, major) | self.put(2, minor)
    }

    /// One algorithm that needs no workspace. The results follow the count.
    pub fn convolution_algorithm(self, count: usize) -> usize {
        self.put(count, 1i32)
            | self.put(count + 1, Performance { algorithm: 1, deterministic: 1, ..Default::default() })
    }

    pub fn convolve(self) -> usize {
        note(c"convolution");
        self.compute()
    }

    /// One `cublasLtMatmulHeuristicResult_t`, with no workspace.
    pub fn matmul_algorithm(self) -> usize {
        self.put(9, [0u64; 12]) | self.put(10, 1i32)
    }

    #[inline(always)]
    pub fn compute(self) -> usize {
        run_kernel();
        SUCCESS
    }
}
