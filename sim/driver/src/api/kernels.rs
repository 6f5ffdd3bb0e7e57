//! Modules and kernels. Code is never read, and a launch only makes device memory unknown.

use crate::abi::{Outcome, Pointer};
use crate::state::device::driver;
use crate::state::heap::{Block, Origin};
use crate::state::{capture, contents, context, stream};

/// Every module, library and function has this handle.
const CODE: usize = 0xc0de_0000;

/// A global's size is in code that is never read, so each gets ample addresses.
const GLOBAL_BYTES: u64 = 16 << 20;

const LAUNCH_STREAM_OFFSET: usize = 32;
/// The size of a cluster that every card supports. It also stands for how many clusters run at once.
const CLUSTER_COUNT: i32 = 8;
const LAZY_LOADING: u32 = 2;

fn launch(stream: usize, per_thread: bool) -> Outcome {
    let stream = stream::resolve(stream, per_thread)?;
    if let Some(capture) = capture::submit(stream)? {
        capture::KERNELS.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        return super::graphs::new_node(capture.graph).map(drop);
    }
    contents::run_kernel(stream.context.device);
    Ok(())
}

/// By `CUfunction_attribute`.
fn attribute(which: u32) -> i32 {
    match which {
        0 => 1024,     // threads in a block
        4 => 32,       // registers
        5 | 6 => 80,   // PTX and binary versions: CUB refuses any that it was not built for
        8 => 48 << 10, // dynamic shared memory
        _ => 0,
    }
}

export! {
    fn cuModuleLoad @ 2000 | cuModuleLoadData @ 2000 | cuModuleLoadDataEx @ 2010 | cuModuleLoadFatBinary @ 2000
        | cuModuleGetFunction @ 2000 (handle: Pointer<usize>)
    {
        context::current().and_then(|_| handle.put(CODE))
    }
    fn cuLibraryLoadData @ 12000 | cuLibraryLoadFromFile @ 12000 | cuLibraryGetKernel @ 12000 | cuLibraryGetModule @ 12000
        | cuKernelGetFunction @ 12000 (handle: Pointer<usize>)
    {
        driver().and_then(|_| handle.put(CODE))
    }
    fn cuModuleUnload @ 2000 | cuLibraryUnload @ 12000 | cuFuncSetAttribute @ 9000 | cuFuncSetCacheConfig @ 3000
        | cuKernelSetAttribute @ 12000 | cuProfilerStart @ 4000 | cuProfilerStop @ 4000 ()
    {
        driver().map(drop)
    }
    fn cuModuleGetLoadingMode @ 11070 (mode: Pointer<u32>) { mode.put(LAZY_LOADING) }
    fn cuModuleGetGlobal_v2 @ 3020 (address: Pointer<u64>, bytes: Pointer<u64>) {
        let context = context::current()?.owner()?;
        address.offer(Block::new(context.device, Origin::Mapped, context.handle, GLOBAL_BYTES).place_on_device()?);
        bytes.offer(GLOBAL_BYTES);
        Ok(())
    }
    fn cuFuncGetAttribute @ 2020 | cuKernelGetAttribute @ 12000 (value: Pointer<i32>, which: u32) { value.put(attribute(which)) }

    fn cuOccupancyMaxActiveBlocksPerMultiprocessor @ 6050 | cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags @ 7000
        (blocks: Pointer<i32>, _function: usize, threads: i32)
    {
        blocks.put((2048 / threads.max(64)).max(1))
    }
    fn cuOccupancyMaxPotentialBlockSize @ 6050 | cuOccupancyMaxPotentialBlockSizeWithFlags @ 7000
        (blocks: Pointer<i32>, threads: Pointer<i32>)
    {
        blocks.put(216).and(threads.put(1024))
    }

    fn cuOccupancyMaxActiveClusters @ 11070 | cuOccupancyMaxPotentialClusterSize @ 11070 (count: Pointer<i32>) {
        count.put(CLUSTER_COUNT)
    }

    // A tensor map is 128 bytes that only a kernel reads.
    fn cuTensorMapEncodeTiled @ 12000 | cuTensorMapEncodeIm2col @ 12000 | cuTensorMapEncodeIm2colWide @ 12080
        (map: Pointer<[u8; 128]>)
    {
        map.put([0; 128])
    }
    fn cuTensorMapReplaceAddress @ 12000 | cuLogsRegisterCallback @ 12090 () { Ok(()) }

    fn cuLaunchKernel @ 4000 | cuLaunchKernel_ptsz @ 7000 | cuLaunchCooperativeKernel @ 9000
        | cuLaunchCooperativeKernel_ptsz @ 9000 (
        _function: usize, _grid_x: u32, _grid_y: u32, _grid_z: u32, _block_x: u32, _block_y: u32, _block_z: u32,
        _shared_bytes: u32, stream: usize,
    ) {
        launch(stream, PER_THREAD)
    }
    fn cuLaunchKernelEx @ 11060 | cuLaunchKernelEx_ptsz @ 11060 (configuration: Pointer<u8>) {
        launch(configuration.field(LAUNCH_STREAM_OFFSET).get()?, PER_THREAD)
    }
}
