//! Gives one more dispatch key to each new CUDA tensor of PyTorch's whose values may be known: every integer or bool
//! tensor, a small copy of a host tensor, and the floats that the simulator's Python asks for.
//!
//! PyTorch then brings that Python every operator that has such an argument, and no other. The keys are an argument of
//! the tensor's constructor, so no private layout is touched. If a version of PyTorch changes a function that this
//! stands in front of, its name changes too, and this is never called.

use std::cell::Cell;
use std::ffi::CStr;
use std::mem::transmute;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crate::arch::{replace_third_argument, show_first_argument};

/// `c10::TensorImpl::TensorImpl(Storage&&, DispatchKeySet, caffe2::TypeMeta)`. A view takes its base's keys.
macro_rules! constructor {
    () => {
        "_ZN3c1010TensorImplC1EONS_7StorageENS_14DispatchKeySetEN6caffe28TypeMetaE"
    };
}

/// `at::native::_to_copy(const Tensor&, …)`, whose first new tensor is its result.
macro_rules! to_copy {
    () => {
        "_ZN2at6native8_to_copyERKNS_6TensorESt8optionalIN3c1010ScalarTypeEES4_INS5_6LayoutEES4_INS5_6DeviceEES4_IbEbS4_INS5_12MemoryFormatEE"
    };
}

/// The address of a function of one of PyTorch's libraries, or 0.
macro_rules! real {
    ($library:literal, $name:expr) => {{
        static ADDRESS: AtomicUsize = AtomicUsize::new(0);
        if ADDRESS.load(Relaxed) == 0 {
            ADDRESS.store(find($library, concat!($name, "\0")), Relaxed);
        }
        ADDRESS.load(Relaxed)
    }};
}

/// By `c10::ScalarType`: a bit for each of `uint8`, `int8`, `int16`, `int32`, `int64` and `bool`, and one for each of
/// `float16`, `float32`, `float64` and `bfloat16`.
const INTEGER_TYPES: u64 = 0b1000_0001_1111;
const FLOAT_TYPES: u64 = 0b1000_0000_1110_0000;
/// Enough for a schedule, or a batch's boxes. A larger tensor is data or weights, by which no program steers.
const MOST_FROM_HOST: i64 = 1 << 14;

static CUDA_KEYS: AtomicU64 = AtomicU64::new(0);
static ADDED_KEY: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static MARKS_FLOATS: Cell<bool> = const { Cell::new(false) };
    static IS_NEXT_FROM_HOST: Cell<bool> = const { Cell::new(false) };
}

#[repr(C)]
struct Destination {
    function: usize,
    keys: u64,
}

/// Both are the bits of a `DispatchKeySet`.
#[unsafe(no_mangle)]
extern "C" fn gpualloc_sim_mark_tensors(cuda_keys: u64, added_key: u64) {
    CUDA_KEYS.store(cuda_keys, Relaxed);
    ADDED_KEY.store(added_key, Relaxed);
}

/// For all that this thread makes from now on. Gives what was in force before.
#[unsafe(no_mangle)]
extern "C" fn gpualloc_sim_mark_floats(is_on: bool) -> bool {
    MARKS_FLOATS.replace(is_on)
}

extern "C" fn before_constructor(keys: u64, scalar_type: u16) -> Destination {
    let types = INTEGER_TYPES | if IS_NEXT_FROM_HOST.take() || MARKS_FLOATS.get() { FLOAT_TYPES } else { 0 };
    let is_marked = types.checked_shr(scalar_type.into()).is_some_and(|bits| bits & 1 == 1);
    let added = if is_marked && keys == CUDA_KEYS.load(Relaxed) { ADDED_KEY.load(Relaxed) } else { 0 };
    Destination { function: real!(c"libc10.so", constructor!()), keys: keys | added }
}

/// A `Tensor` is a pointer to its `TensorImpl`. Gives the real function.
extern "C" fn before_copy(source: &usize) -> usize {
    IS_NEXT_FROM_HOST.set(is_small_on_host(*source) == Some(true));
    real!(c"libtorch_cpu.so", to_copy!())
}

/// Parameters are left out, since training makes them unknown and every operator on them would be slower.
fn is_small_on_host(tensor: usize) -> Option<bool> {
    const HOST: u8 = 0;
    type Method<T> = Option<extern "C" fn(usize) -> T>;
    // SAFETY: each is null or a method of `TensorImpl` with no argument. A `Device` is two bytes, of which the first is its kind.
    let (device, elements, requires_grad) = unsafe {
        (
            transmute::<usize, Method<u8>>(real!(c"libc10.so", "_ZNK3c1010TensorImpl13device_customEv"))?,
            transmute::<usize, Method<i64>>(real!(c"libc10.so", "_ZNK3c1010TensorImpl12numel_customEv"))?,
            transmute::<usize, Method<bool>>(real!(c"libc10.so", "_ZNK3c1010TensorImpl13requires_gradEv"))?,
        )
    };
    Some(device(tensor) == HOST && elements(tensor) <= MOST_FROM_HOST && !requires_grad(tensor))
}

/// `name` ends in a zero.
#[cold]
fn find(library: &CStr, name: &str) -> usize {
    // SAFETY: both names are C strings. Python loads PyTorch locally, where only its own handle finds the symbol.
    unsafe {
        let library = libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        libc::dlsym(if library.is_null() { libc::RTLD_NEXT } else { library }, name.as_ptr().cast()) as usize
    }
}

// Both jump to the real function, so that its exceptions pass through no Rust frame.

#[unsafe(naked)]
#[unsafe(export_name = constructor!())]
extern "C" fn construct() {
    replace_third_argument!(before_constructor)
}

#[unsafe(naked)]
#[unsafe(export_name = to_copy!())]
extern "C" fn copy() {
    show_first_argument!(before_copy)
}
