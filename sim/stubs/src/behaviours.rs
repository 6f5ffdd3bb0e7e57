//! What a stub can do. Arguments are numbered from 1.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use gpualloc_sim_machine::{call_driver, note};

const SUCCESS: usize = 0;
const PER_THREAD_STREAM: usize = 2;

/// Handles must differ: PyTorch keeps a cuBLAS workspace for each.
static NEXT_HANDLE: AtomicUsize = AtomicUsize::new(1 << 40);

/// One setting for each handle, for callers that check what they have set.
fn settings() -> MutexGuard<'static, BTreeMap<usize, u32>> {
    static SETTINGS: Mutex<BTreeMap<usize, u32>> = Mutex::new(BTreeMap::new());
    SETTINGS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The arguments of a call.
pub struct Call(pub [usize; 11]);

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
    pub fn returns(self, code: usize) -> usize {
        code
    }

    #[inline(always)]
    pub fn text(self, text: &'static CStr) -> usize {
        text.as_ptr() as usize
    }

    #[inline(always)]
    pub fn put<T>(&self, argument: usize, value: T) -> usize {
        let place = self.0[argument - 1] as *mut T;
        if !place.is_null() {
            // SAFETY: the lists name only arguments that the library's header declares as outputs of this type.
            unsafe { ptr::write_unaligned(place, value) };
        }
        SUCCESS
    }

    pub fn put_text(self, argument: usize, text: &'static CStr) -> usize {
        self.put(argument, text.as_ptr())
    }

    pub fn create(self) -> usize {
        self.create_in(1)
    }

    fn create_in(self, argument: usize) -> usize {
        self.put(argument, NEXT_HANDLE.fetch_add(16, Relaxed))
    }

    pub fn remember(self) -> usize {
        settings().insert(self.0[0], self.0[1] as u32);
        SUCCESS
    }

    pub fn recall(self) -> usize {
        self.put(2, settings().get(&self.0[0]).copied().unwrap_or(0))
    }

    pub fn forget(self) -> usize {
        settings().remove(&self.0[0]);
        SUCCESS
    }

    /// For calls that take a `libraryPropertyType`.
    pub fn property(self, version: [i32; 3]) -> usize {
        self.put(2, version[(self.0[0] as u32 as usize).min(2)])
    }

    pub fn version_in_two(self, major: i32, minor: i32) -> usize {
        self.put(1, major) | self.put(2, minor)
    }

    /// One algorithm that needs no workspace. The results follow the count.
    pub fn convolution_algorithm(self, count: usize) -> usize {
        self.put(count, 1i32)
            | self.put(count + 1, Performance { algorithm: 1, deterministic: 1, ..Default::default() })
    }

    /// `cudnnBackendCreateDescriptor`, whose type tells which workspace is about to go missing.
    pub fn backend_descriptor(self) -> usize {
        match self.0[0] as u32 {
            10..=12 => note(c"convolution"),
            // A product of matrices, of which older graphs build attention, and attention's own two passes.
            19 | 41 | 43 => note(c"cudnn-attention"),
            _ => {}
        }
        self.create_in(2)
    }

    pub fn convolve(self) -> usize {
        note(c"convolution");
        self.compute()
    }

    /// `cudnnBackendGetAttribute`: every number is zero, and of lists only that of engines has an entry.
    pub fn backend_attribute(self) -> usize {
        const HEURISTIC_RESULTS: u32 = 202;
        const CONFIGURED_ENGINE: u32 = 300;
        const PLAN_CONFIGURATION: u32 = 401;
        const ENGINE_COUNT: u32 = 802;
        const INT64: u32 = 3;
        const SHARED_MEMORY_USED: u32 = 304;
        let (attribute, kind, room) = (self.0[1] as u32, self.0[2] as u32, self.0[3]);
        if kind == INT64 && room > 0 {
            self.put(6, i64::from(attribute == ENGINE_COUNT));
        }
        if attribute == SHARED_MEMORY_USED && room > 0 {
            self.put(6, 0i32);
        }
        self.put(
            5,
            i64::from(kind == INT64 || matches!(attribute, HEURISTIC_RESULTS | CONFIGURED_ENGINE | PLAN_CONFIGURATION)),
        )
    }

    /// One `cublasLtMatmulHeuristicResult_t`, with no workspace.
    pub fn matmul_algorithm(self) -> usize {
        self.put(9, [0u64; 12]) | self.put(10, 1i32)
    }

    #[inline(always)]
    pub fn compute(self) -> usize {
        launch();
        SUCCESS
    }
}

/// Tells the driver that a kernel has run, on a stream that disturbs no capture.
#[inline(never)]
fn launch() {
    let function = NEXT_HANDLE.load(Relaxed);
    call_driver!(cuLaunchKernel(function, 1u32, 1u32, 1u32, 1u32, 1u32, 1u32, 0u32, PER_THREAD_STREAM, 0usize, 0usize));
}
