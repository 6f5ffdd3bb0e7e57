//! Gives each new integer or bool CUDA tensor of PyTorch's one more dispatch key.
//!
//! PyTorch then brings the simulator's Python every operator that has such an argument, and no operator on floats
//! alone. The keys are an argument of the tensor's constructor, so no private layout is touched. If a version of
//! PyTorch changes that constructor, its name changes too, and this is never called.

use std::arch::naked_asm;
use std::ffi::CStr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

/// `c10::TensorImpl::TensorImpl(Storage&&, DispatchKeySet, caffe2::TypeMeta)`. A view takes its base's keys.
macro_rules! constructor {
    () => {
        "_ZN3c1010TensorImplC1EONS_7StorageENS_14DispatchKeySetEN6caffe28TypeMetaE"
    };
}

/// A bit for each of `uint8`, `int8`, `int16`, `int32`, `int64` and `bool`, by its `c10::ScalarType`.
const INTEGER_TYPES: u64 = 0b1000_0001_1111;

static CUDA_KEYS: AtomicU64 = AtomicU64::new(0);
static ADDED_KEY: AtomicU64 = AtomicU64::new(0);
static REAL: AtomicUsize = AtomicUsize::new(0);

#[repr(C)]
struct Destination {
    function: usize,
    keys: u64,
}

/// Both are the bits of a `DispatchKeySet`.
#[unsafe(no_mangle)]
extern "C" fn gpualloc_sim_mark_integer_tensors(cuda_keys: u64, added_key: u64) {
    CUDA_KEYS.store(cuda_keys, Relaxed);
    ADDED_KEY.store(added_key, Relaxed);
}

extern "C" fn destination(keys: u64, scalar_type: u16) -> Destination {
    let is_integer = INTEGER_TYPES.checked_shr(scalar_type.into()).is_some_and(|bits| bits & 1 == 1);
    let added = if is_integer && keys == CUDA_KEYS.load(Relaxed) { ADDED_KEY.load(Relaxed) } else { 0 };
    if REAL.load(Relaxed) == 0 {
        REAL.store(find_real(), Relaxed);
    }
    Destination { function: REAL.load(Relaxed), keys: keys | added }
}

#[cold]
fn find_real() -> usize {
    let name = CStr::from_bytes_with_nul(concat!(constructor!(), "\0").as_bytes()).unwrap_or_default();
    // SAFETY: both names are C strings. Python loads PyTorch locally, where only its own handle finds the symbol.
    unsafe {
        let library = libc::dlopen(c"libc10.so".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        libc::dlsym(if library.is_null() { libc::RTLD_NEXT } else { library }, name.as_ptr()) as usize
    }
}

/// Jumps to the real constructor, so that its exceptions pass through no Rust frame.
#[unsafe(naked)]
#[unsafe(export_name = constructor!())]
extern "C" fn construct() {
    naked_asm!(
        "push rdi",
        "push rsi",
        "push rcx",
        "mov rdi, rdx",
        "movzx esi, cx",
        "call {destination}",
        "pop rcx",
        "pop rsi",
        "pop rdi",
        // The result is the function in rax, and the keys in rdx, where they were.
        "jmp rax",
        destination = sym destination,
    )
}
