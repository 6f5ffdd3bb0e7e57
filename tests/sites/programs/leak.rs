//! Frees one block and forgets three.

#[link(name = "cuda")]
unsafe extern "C" {
    safe fn cuInit(flags: u32) -> u32;
    safe fn cuDevicePrimaryCtxRetain(context: &mut usize, device: i32) -> u32;
    safe fn cuCtxSetCurrent(context: usize) -> u32;
    safe fn cuMemAlloc_v2(pointer: &mut u64, bytes: usize) -> u32;
    safe fn cuMemFree_v2(pointer: u64) -> u32;
}

fn load_batch(bytes: usize) -> u64 {
    let mut pointer = 0;
    assert_eq!(cuMemAlloc_v2(&mut pointer, bytes), 0); /* the call */
    pointer
}

fn main() {
    let mut context = 0;
    assert_eq!(cuInit(0) + cuDevicePrimaryCtxRetain(&mut context, 0) + cuCtxSetCurrent(context), 0);
    assert_eq!(cuMemFree_v2(load_batch(64 << 20)), 0);
    for _ in 0..3 {
        load_batch(5 << 20); /* the leak */
    }
}
