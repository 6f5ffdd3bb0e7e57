//! Every function that the library stands in for. A row yields the export, the lookup entry and the forwarding.
//!
//! The library exports nothing else but `dlsym`, which hands these out, `__gmon_start__` and the `gpualloc_v1_`
//! functions.

use super::dispatch::{self, enter};
use super::hook::{Handler, Hook};
use super::{proc_address, unload};
use crate::arch::{Outcome, define_enter, stub};
use crate::call::Call;
use crate::cuda::{arrays, contexts, graphs, linear, pools, runtime, virtual_memory};
use crate::frameworks::{ggml, tensorflow, torch};
use crate::loader::Symbol;

/// Defines `export`. Unit tests run inside this crate, and must not be hooked.
macro_rules! define_export {
    // These are called several times for each tensor. With an entry of its own, each has jumps that are easy to predict.
    (Observer, $name:ident, $handler:expr) => {
        extern "C" fn observe(call: &mut Call) -> Outcome {
            dispatch::observe(&$name, call, $handler)
        }
        define_enter!(
            #[cfg_attr(not(test), unsafe(export_name = stringify!($name)))]
            export,
            observe
        );
    };
    ($kind:ident, $name:ident, $handler:expr) => {
        #[cfg_attr(not(test), unsafe(export_name = stringify!($name)))]
        #[unsafe(naked)]
        extern "C" fn export() {
            stub!($name, dispatch::BY_EXPORT, enter)
        }
    };
}

macro_rules! hooks {
    ($($kind:ident { $($($name:ident)|+ => $handler:expr,)* })*) => {
        $($($(
            #[allow(non_upper_case_globals)]
            static $name: Hook = {
                define_export!($kind, $name, $handler);
                #[unsafe(naked)]
                extern "C" fn wrapper() {
                    stub!($name, dispatch::BY_WRAPPER, enter)
                }
                Hook { symbol: Symbol::new(stringify!($name)), handler: Handler::$kind($handler), export, wrapper }
            };
        )+)*)*
        pub static HOOKS: &[&Hook] = &[$($($(&$name,)+)*)*];
    };
}

// The oldest variants take 32-bit sizes and pointers.
hooks! {
    Driver {
        cuMemAlloc => linear::alloc::<u32>,
        cuMemAlloc_v2 => linear::alloc::<u64>,
        cuMemAllocPitch => linear::alloc_pitch::<u32>,
        cuMemAllocPitch_v2 => linear::alloc_pitch::<u64>,
        cuMemAllocManaged => linear::alloc_managed,
        cuMemFree => linear::free::<u32>,
        cuMemFree_v2 | cuMemFreeHost | cuMemFreeAsync | cuMemFreeAsync_ptsz => linear::free::<u64>,
        cuMemAllocHost => linear::alloc_host::<u32>,
        cuMemAllocHost_v2 => linear::alloc_host::<u64>,
        cuMemHostAlloc => torch::requests::pin,
        cuMemHostRegister | cuMemHostRegister_v2 => linear::register,
        cuMemHostUnregister => linear::unregister,
        cuIpcGetMemHandle => linear::export,

        cuMemAllocAsync => pools::alloc::<2, false>,
        cuMemAllocAsync_ptsz => pools::alloc::<2, true>,
        cuMemAllocFromPoolAsync => pools::alloc::<3, false>,
        cuMemAllocFromPoolAsync_ptsz => pools::alloc::<3, true>,
        cuMemPoolTrimTo | cuMemPoolSetAttribute => pools::change,
        cuMemPoolDestroy => pools::destroy,

        cuMemCreate => virtual_memory::create,
        cuMemRetainAllocationHandle => virtual_memory::retain,
        cuMemRelease => virtual_memory::release,
        cuMemMap => virtual_memory::map,
        cuMemUnmap => virtual_memory::unmap,

        cuArrayCreate => arrays::create_2d::<u32>,
        cuArrayCreate_v2 => arrays::create_2d::<u64>,
        cuArray3DCreate => arrays::create_3d::<u32>,
        cuArray3DCreate_v2 => arrays::create_3d::<u64>,
        cuMipmappedArrayCreate => arrays::create_mipmapped,
        cuArrayDestroy | cuMipmappedArrayDestroy => arrays::destroy,

        cuGraphAddMemAllocNode => graphs::add_alloc_node,
        cuGraphAddMemFreeNode => graphs::add_free_node,
        cuGraphAddNode => graphs::add_node::<4>,
        cuGraphAddNode_v2 | cuGraphAddNode_v3 => graphs::add_node::<5>,

        cuCtxCreate | cuCtxCreate_v2 => contexts::create::<2>,
        cuCtxCreate_v3 => contexts::create::<4>,
        cuCtxCreate_v4 => contexts::create::<3>,
        cuCtxAttach => contexts::attach,
        cuCtxDetach => contexts::detach,
        cuCtxDestroy | cuCtxDestroy_v2 => contexts::destroy,
        cuDevicePrimaryCtxRetain => contexts::retain_primary,
        cuDevicePrimaryCtxRelease | cuDevicePrimaryCtxRelease_v2 | cuGreenCtxDestroy => contexts::release_primary,
        cuDevicePrimaryCtxReset | cuDevicePrimaryCtxReset_v2 => contexts::reset_primary,
    }
    Resolver {
        cuGetProcAddress | cuGetProcAddress_v2 => proc_address::resolve,
    }
    Library {
        cudaMalloc => runtime::malloc,
        cudaFree => linear::free::<u64>,

        _ZN3tsl12BFCAllocator13DeallocateRawEPv => tensorflow::deallocate,
        _ZN3tsl12BFCAllocatorD0Ev | _ZN3tsl12BFCAllocatorD1Ev | _ZN3tsl12BFCAllocatorD2Ev => tensorflow::destroy,

        ggml_backend_buft_alloc_buffer => ggml::allocate,
        ggml_backend_buffer_free => ggml::free,
        ggml_backend_buffer_set_usage => ggml::set_usage,
        ggml_backend_buffer_init_tensor => ggml::place_tensor,
    }
    Allocator {
        _ZN3tsl12BFCAllocator11AllocateRawEmm => tensorflow::allocate::<false>,
        _ZN3tsl12BFCAllocator11AllocateRawEmmRKNS_20AllocationAttributesE => tensorflow::allocate::<true>,
    }
    Observer {
        _ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE => torch::usage,
        _ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE => torch::out_of_memory,
        _ZN2at4cuda9CUDAGraph13capture_beginESt4pairIyyE21cudaStreamCaptureMode => torch::segments::capture_begins,

        _ZN2at6detail13empty_genericEN3c108ArrayRefIlEEPNS1_9AllocatorENS1_14DispatchKeySetENS1_10ScalarTypeESt8optionalINS1_12MemoryFormatEE => torch::requests::empty,
        _ZN2at6detail21empty_strided_genericEN3c108ArrayRefIlEES3_PNS1_9AllocatorENS1_14DispatchKeySetENS1_10ScalarTypeE => torch::requests::empty_strided,
        _ZN2at6native17resize_bytes_cudaEPN3c1011StorageImplEm => torch::requests::resize,
        _ZN5torch8autograd13SavedVariableC1ERKN2at6TensorEbb => torch::autograd::save,
        _ZN3c1010TensorImpl12mutable_gradEv => torch::autograd::mutable_grad,
        _ZN3c1010TensorImpl17set_requires_gradEb => torch::census::set_requires_grad,
        _Z16THPVariable_WrapN2at10TensorBaseE | _Z16THPVariable_WrapRKN2at10TensorBaseE
        | _Z16THPVariable_WrapON2at10TensorBaseE => torch::census::wrap,
        _ZN2at14RecordFunction3endEv => torch::optimizers::end_of_range,

        _ZN5torch27get_cpp_stacktraces_enabledEv => torch::keepers::error_raised,
        _ZN5torch8autograd4impl12bump_versionERKN2at6TensorE => torch::keepers::copies::operand::<0>,
        _ZN2at20TensorIteratorConfig24add_borrowed_const_inputERKNS_10TensorBaseE
        | _ZN2at20TensorIteratorConfig21add_owned_const_inputERKNS_10TensorBaseE => torch::keepers::copies::operand::<1>,
    }
    Framework {
        _ZN2at15sequence_number17get_and_incrementEv => torch::autograd::number_node,
        _ZN5torch8autograd6Engine17evaluate_functionERSt10shared_ptrINS0_9GraphTaskEEPNS0_4NodeERNS0_11InputBufferERKS2_INS0_10ReadyQueueEE => torch::autograd::evaluate,
        _ZN5torch8autograd14AccumulateGrad5applyEOSt6vectorIN2at6TensorESaIS4_EE => torch::autograd::accumulate,
    }
    Libc {
        dlclose => unload::close,
    }
}

pub fn find(name: &[u8]) -> Option<&'static Hook> {
    HOOKS.iter().copied().find(|hook| hook.symbol.name.as_bytes() == name)
}
