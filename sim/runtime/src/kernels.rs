//! Kernels, and the calls that nvcc generates to register and launch them.

use std::cell::Cell;

use crate::context::ensure;
use crate::errors::{Error, Outcome, Pointer};

/// Every module and kernel has this handle.
static CODE: [usize; 4] = [0; 4];

const LAUNCH_STREAM_OFFSET: usize = 32;

/// `cudaFuncAttributes`: its size, and the offset of each driver attribute that is not zero.
const ATTRIBUTES_BYTES: usize = 144;
const ATTRIBUTES: [(u32, usize); 5] = [(0, 24), (4, 28), (5, 32), (6, 36), (8, 44)];

#[repr(C)]
#[derive(Clone, Copy)]
struct Dimensions([u32; 3]);

thread_local! {
    static CONFIGURATION: Cell<Option<(Dimensions, Dimensions, usize, usize)>> = const { Cell::new(None) };
}

fn launch(stream: usize) -> Outcome {
    ensure()?;
    driver!(cuLaunchKernel @ 4000 (CODE.as_ptr(), 1u32, 1u32, 1u32, 1u32, 1u32, 1u32, 0u32, stream, 0usize, 0usize))
}

#[unsafe(no_mangle)]
extern "C" fn __cudaRegisterFatBinary() -> *const usize {
    CODE.as_ptr()
}

export! {
    fn __cudaRegisterFatBinaryEnd | __cudaUnregisterFatBinary | __cudaRegisterFunction | __cudaRegisterVar
        | __cudaRegisterManagedVar | __cudaInitModule | cudaLibraryUnload() { Ok(()) }
    fn __cudaGetKernel | cudaGetKernel | cudaGetFuncBySymbol | cudaLibraryLoadData | cudaLibraryLoadFromFile
        | cudaLibraryGetKernel(handle: Pointer<*const usize>) { handle.put(CODE.as_ptr()) }

    fn __cudaPushCallConfiguration(grid: Dimensions, block: Dimensions, shared_bytes: usize, stream: usize) {
        CONFIGURATION.set(Some((grid, block, shared_bytes, stream)));
        Ok(())
    }
    fn __cudaPopCallConfiguration(
        grid: Pointer<Dimensions>, block: Pointer<Dimensions>, shared_bytes: Pointer<usize>, stream: Pointer<usize>,
    ) {
        let pushed = CONFIGURATION.get().ok_or(Error::NOT_SUPPORTED)?;
        grid.put(pushed.0).and(block.put(pushed.1)).and(shared_bytes.put(pushed.2)).and(stream.put(pushed.3))
    }
    fn cudaLaunchKernel | __cudaLaunchKernel | cudaLaunchCooperativeKernel(
        _function: usize, _grid: Dimensions, _block: Dimensions, _arguments: usize, _shared_bytes: usize, stream: usize,
    ) {
        launch(stream)
    }
    fn cudaLaunchKernelExC(configuration: Pointer<u8>) { launch(configuration.field(LAUNCH_STREAM_OFFSET).get()?) }

    fn cudaFuncGetAttributes(structure: Pointer<[u8; ATTRIBUTES_BYTES]>) {
        structure.put([0; ATTRIBUTES_BYTES])?;
        ATTRIBUTES.into_iter().try_for_each(|(attribute, offset)| {
            driver!(cuFuncGetAttribute @ 2020 (structure.address() + offset, attribute, CODE.as_ptr()))
        })
    }
    fn cudaFuncSetAttribute | cudaFuncSetCacheConfig | cudaKernelSetAttributeForDevice | cudaMemcpyToSymbol
        | cudaMemcpyToSymbolAsync() { ensure() }
    fn cudaGetSymbolAddress(address: usize) {
        ensure().and_then(|()| driver!(cuModuleGetGlobal @ 3020 (address, 0usize, CODE.as_ptr(), c"".as_ptr())))
    }
}

forward! {
    cudaOccupancyMaxActiveBlocksPerMultiprocessor | cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags
        (blocks, function, threads, shared_bytes) => cuOccupancyMaxActiveBlocksPerMultiprocessor @ 6050;
    cudaOccupancyMaxActiveClusters(count) => cuOccupancyMaxActiveClusters @ 11070;
    cudaOccupancyMaxPotentialClusterSize(count) => cuOccupancyMaxPotentialClusterSize @ 11070;
}
