//! Versions, devices and their properties.

use std::ffi::c_char;

use crate::context::{self, initialise};
use crate::errors::{self, Outcome, Pointer};
use crate::{driver, is_cuda_12};

/// The size of `cudaDeviceProp` in CUDA 12 and 13, and the offsets that they share.
const PROPERTIES_BYTES: [usize; 2] = [1032, 1008];
const NAME_BYTES: i32 = 256;
const UUID_OFFSET: usize = 256;
const TOTAL_MEMORY_OFFSET: usize = 288;

/// A device attribute, and its offsets in `cudaDeviceProp` of CUDA 12 and 13. Each is positive, so it also fills a
/// field of 64 bits that was zero.
#[rustfmt::skip]
const PROPERTIES: &[(u32, [usize; 2])] = &[
    (8, [296; 2]), (12, [304; 2]), (10, [308; 2]), (11, [312; 2]), (1, [320; 2]), (2, [324; 2]), (3, [328; 2]),
    (4, [332; 2]), (5, [336; 2]), (6, [340; 2]), (7, [344; 2]), (9, [352; 2]), (75, [360; 2]), (76, [364; 2]),
    (14, [368; 2]), (16, [388, 384]), (19, [400, 392]), (31, [576, 560]), (33, [584, 568]), (40, [600, 584]),
    (41, [604, 588]), (37, [612, 592]), (38, [616, 596]), (39, [624, 604]), (78, [628, 608]), (81, [640, 624]),
    (82, [648, 632]), (83, [652, 636]), (89, [676, 656]), (95, [688, 668]), (97, [696, 672]), (106, [712, 688]),
    (111, [720, 696]), (99, [728, 704]), (115, [744, 720]),
];

/// The two clocks, which CUDA 13 dropped.
const CUDA_12_PROPERTIES: [(u32, usize); 2] = [(13, 348), (36, 608)];

fn properties(mut structure: Pointer<u8>, ordinal: i32) -> Outcome {
    initialise()?;
    let column = usize::from(!is_cuda_12());
    structure.items(PROPERTIES_BYTES[column])?.fill(0);
    let start = structure.address();
    driver!(cuDeviceGetName @ 2000 (start, NAME_BYTES, ordinal))?;
    driver!(cuDeviceGetUuid @ 11040 (start + UUID_OFFSET, ordinal))?;
    driver!(cuDeviceTotalMem @ 3020 (start + TOTAL_MEMORY_OFFSET, ordinal))?;
    let shared = PROPERTIES.iter().map(|&(attribute, offsets)| (attribute, offsets[column]));
    let mut all = shared.chain(CUDA_12_PROPERTIES.into_iter().filter(|_| is_cuda_12()));
    all.try_for_each(|(attribute, offset)| driver!(cuDeviceGetAttribute @ 2000 (start + offset, attribute, ordinal)))
}

fn version() -> i32 {
    if is_cuda_12() { 12090 } else { gpualloc_sim_machine::CUDA_VERSION }
}

fn entry_point(name: *const c_char, function: *mut usize, version: i32, flags: u64, status: *mut u32) -> Outcome {
    initialise()?;
    errors::check(driver::resolver()?(name, function, version, flags, status))
}

export! {
    fn cudaRuntimeGetVersion(answer: Pointer<i32>) { answer.put(version()) }
    fn cudaDriverGetVersion(answer: usize) { driver!(cuDriverGetVersion @ 2020 (answer)) }
    fn cudaGetDriverEntryPoint(name: *const c_char, function: *mut usize, flags: u64, status: *mut u32) {
        entry_point(name, function, version(), flags, status)
    }
    fn cudaGetDriverEntryPointByVersion(name: *const c_char, function: *mut usize, version: i32, flags: u64, status: *mut u32) {
        entry_point(name, function, version, flags, status)
    }

    fn cudaGetDeviceCount(count: Pointer<i32>) {
        count.put(0).and_then(|()| initialise())?;
        driver!(cuDeviceGetCount @ 2000 (count.address()))
    }
    fn cudaGetDevice(ordinal: Pointer<i32>) { ordinal.put(context::device()?) }
    fn cudaSetDevice(ordinal: i32) { context::choose(ordinal) }
    fn cudaInitDevice(ordinal: i32) { context::primary(ordinal).map(drop) }
    fn cudaDeviceReset() { context::reset() }
    fn cudaSetDeviceFlags | cudaProfilerStart | cudaProfilerStop() { initialise() }

    fn cudaGetDeviceProperties | cudaGetDeviceProperties_v2(structure: Pointer<u8>, ordinal: i32) { properties(structure, ordinal) }
    fn cudaDeviceGetAttribute(value: usize, attribute: u32, ordinal: i32) {
        initialise().and_then(|()| driver!(cuDeviceGetAttribute @ 2000 (value, attribute, ordinal)))
    }
    fn cudaDeviceGetPCIBusId(text: usize, room: i32, ordinal: i32) {
        initialise().and_then(|()| driver!(cuDeviceGetPCIBusId @ 4010 (text, room, ordinal)))
    }
    fn cudaDeviceCanAccessPeer(answer: usize, one: i32, other: i32) {
        initialise().and_then(|()| driver!(cuDeviceCanAccessPeer @ 4000 (answer, one, other)))
    }
    fn cudaDeviceGetByPCIBusId(ordinal: usize, text: usize) {
        initialise().and_then(|()| driver!(cuDeviceGetByPCIBusId @ 4010 (ordinal, text)))
    }
    fn cudaDeviceGetP2PAttribute(value: usize, attribute: u32, one: i32, other: i32) {
        initialise().and_then(|()| driver!(cuDeviceGetP2PAttribute @ 8000 (value, attribute, one, other)))
    }
    fn cudaGetDeviceFlags(flags: Pointer<u32>) { initialise().and_then(|()| flags.put(0)) }
    fn cudaDeviceEnablePeerAccess | cudaDeviceDisablePeerAccess(peer: i32) {
        context::ensure().and_then(|()| context::primary(peer)).map(drop)
    }
}

forward! {
    cudaDeviceSynchronize() => cuCtxSynchronize @ 2000;
    cudaDeviceGetStreamPriorityRange(least, greatest) => cuCtxGetStreamPriorityRange @ 5050;
    cudaDeviceGetLimit(value, limit) => cuCtxGetLimit @ 3010;
    cudaDeviceSetLimit(limit, value) => cuCtxSetLimit @ 3010;
}
