//! Allocation, pools and copies.

use crate::context::{ensure, initialise};
use crate::errors::{Outcome, Pointer};

const MEMORY_TYPE: u32 = 2;
const DEVICE_POINTER: u32 = 3;
const HOST_POINTER: u32 = 4;
const IS_MANAGED: u32 = 8;
const DEVICE_ORDINAL: u32 = 9;

const MANAGED_TYPE: u32 = 3;
const LARGEST_ELEMENT_BYTES: u32 = 16;

#[repr(C)]
#[derive(Default)]
struct Attributes {
    memory_type: u32,
    ordinal: i32,
    on_device: usize,
    on_host: usize,
}

#[repr(C)]
struct IpcHandle([u64; 8]);

/// `cudaChannelFormatDesc`.
#[repr(C)]
struct Channels([i32; 5]);

#[unsafe(no_mangle)]
extern "C" fn cudaCreateChannelDesc(x: i32, y: i32, z: i32, w: i32, kind: i32) -> Channels {
    Channels([x, y, z, w, kind])
}

/// Unlike the driver, the runtime takes a size of zero.
fn allocate(address: &Pointer<usize>, bytes: usize, call: impl FnOnce() -> Outcome) -> Outcome {
    ensure()?;
    if bytes == 0 { address.put(0) } else { call() }
}

fn copy_rows([to, to_pitch, from, from_pitch, width, height]: [usize; 6], stream: usize) -> Outcome {
    ensure()?;
    (0..height)
        .try_for_each(|row| driver!(cuMemcpyAsync @ 4000 (to + row * to_pitch, from + row * from_pitch, width, stream)))
}

export! {
    fn cudaMalloc(address: Pointer<usize>, bytes: usize) {
        allocate(&address, bytes, || driver!(cuMemAlloc @ 3020 (address.address(), bytes)))
    }
    fn cudaMallocManaged(address: Pointer<usize>, bytes: usize, flags: u32) {
        allocate(&address, bytes, || driver!(cuMemAllocManaged @ 6000 (address.address(), bytes, flags)))
    }
    fn cudaMallocPitch(address: usize, pitch: usize, width: usize, height: usize) {
        ensure().and_then(|()| driver!(cuMemAllocPitch @ 3020 (address, pitch, width, height, LARGEST_ELEMENT_BYTES)))
    }
    fn cudaMallocHost(address: usize, bytes: usize) { ensure().and_then(|()| driver!(cuMemHostAlloc @ 2020 (address, bytes, 0u32))) }
    fn cudaIpcOpenMemHandle(address: usize, handle: IpcHandle, flags: u32) {
        ensure().and_then(|()| driver!(cuIpcOpenMemHandle @ 11000 (address, handle, flags)))
    }

    fn cudaPointerGetAttributes(answer: Pointer<Attributes>, address: usize) {
        initialise()?;
        let (mut found, mut is_managed) = (Attributes::default(), 0u32);
        let wanted = [MEMORY_TYPE, DEVICE_ORDINAL, DEVICE_POINTER, HOST_POINTER, IS_MANAGED];
        let places = [
            &raw mut found.memory_type as usize,
            &raw mut found.ordinal as usize,
            &raw mut found.on_device as usize,
            &raw mut found.on_host as usize,
            &raw mut is_managed as usize,
        ];
        driver!(cuPointerGetAttributes @ 7000 (wanted.len(), wanted.as_ptr(), places.as_ptr(), address))?;
        answer.put(if is_managed == 0 { found } else { Attributes { memory_type: MANAGED_TYPE, ..found } })
    }

    fn cudaMemcpyAsync(to: usize, from: usize, bytes: usize, _direction: u32, stream: usize) {
        copy_rows([to, 0, from, 0, bytes, 1], stream)
    }
    fn cudaMemcpyPeer(to: usize, _to_device: i32, from: usize, _from_device: i32, bytes: usize) {
        copy_rows([to, 0, from, 0, bytes, 1], 0)
    }
    fn cudaMemcpyPeerAsync(to: usize, _to_device: i32, from: usize, _from_device: i32, bytes: usize, stream: usize) {
        copy_rows([to, 0, from, 0, bytes, 1], stream)
    }
    fn cudaMemcpy2D(to: usize, to_pitch: usize, from: usize, from_pitch: usize, width: usize, height: usize) {
        copy_rows([to, to_pitch, from, from_pitch, width, height], 0)
    }
    fn cudaMemcpy2DAsync(
        to: usize, to_pitch: usize, from: usize, from_pitch: usize, width: usize, height: usize, _direction: u32, stream: usize,
    ) {
        copy_rows([to, to_pitch, from, from_pitch, width, height], stream)
    }

    // These name their device or pool, and make no context.
    fn cudaDeviceGetDefaultMemPool(pool: usize, ordinal: i32) {
        initialise().and_then(|()| driver!(cuDeviceGetDefaultMemPool @ 11020 (pool, ordinal)))
    }
    fn cudaMemPoolGetAttribute(pool: usize, attribute: u32, value: usize) {
        driver!(cuMemPoolGetAttribute @ 11020 (pool, attribute, value))
    }
    fn cudaMemPoolSetAttribute(pool: usize, attribute: u32, value: usize) {
        driver!(cuMemPoolSetAttribute @ 11020 (pool, attribute, value))
    }
    fn cudaMemPoolTrimTo(pool: usize, keep_bytes: usize) { driver!(cuMemPoolTrimTo @ 11020 (pool, keep_bytes)) }
}

forward! {
    cudaFree(address) => cuMemFree @ 3020;
    cudaHostAlloc(address, bytes, flags) => cuMemHostAlloc @ 2020;
    cudaFreeHost(address) => cuMemFreeHost @ 2000;
    cudaHostRegister(address, bytes, flags) => cuMemHostRegister @ 6050;
    cudaHostUnregister(address) => cuMemHostUnregister @ 4000;
    cudaHostGetDevicePointer(on_device, address, flags) => cuMemHostGetDevicePointer @ 3020;
    cudaMemGetInfo(free, total) => cuMemGetInfo @ 3020;
    cudaIpcGetMemHandle(handle, address) => cuIpcGetMemHandle @ 4010;
    cudaIpcCloseMemHandle(address) => cuIpcCloseMemHandle @ 4010;

    cudaMallocAsync(address, bytes, stream) => cuMemAllocAsync @ 11020;
    cudaMallocFromPoolAsync(address, bytes, pool, stream) => cuMemAllocFromPoolAsync @ 11020;
    cudaFreeAsync(address, stream) => cuMemFreeAsync @ 11020;
    cudaMemPoolCreate(pool, properties) => cuMemPoolCreate @ 11020;
    cudaMemPoolDestroy(pool) => cuMemPoolDestroy @ 11020;
    cudaMemPoolSetAccess(pool, descriptions, count) => cuMemPoolSetAccess @ 11020;
    cudaDeviceGetMemPool(pool, ordinal) => cuDeviceGetMemPool @ 11020;
    cudaDeviceSetMemPool(ordinal, pool) => cuDeviceSetMemPool @ 11020;
    cudaDeviceGetGraphMemAttribute(ordinal, attribute, value) => cuDeviceGetGraphMemAttribute @ 11040;

    cudaMemcpy(to, from, bytes) => cuMemcpy @ 4000;
    cudaMemset(address, value, bytes) => cuMemsetD8 @ 3020;
    cudaMemsetAsync(address, value, bytes, stream) => cuMemsetD8Async @ 3020;
}
