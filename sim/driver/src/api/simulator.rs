//! The exports of gpualloc_sim.h, which a real driver does not have.

use std::sync::atomic::Ordering;

use crate::abi::Pointer;
use crate::state::contents::{self, OBSERVER, Observer};
use crate::state::device::{self, driver};
use crate::state::shadows::Shadow;
use crate::state::{capture, charge, lock, notes};

#[unsafe(no_mangle)]
extern "C" fn gpualloc_sim_count(ordinal: i32, kind: u32, live_bytes: Pointer<u64>, peak_bytes: Pointer<u64>) -> u32 {
    charge::count(ordinal, kind as usize).map_or_else(
        |error| error as u32,
        |count| {
            live_bytes.offer(count.live_bytes);
            peak_bytes.offer(count.peak_bytes);
            0
        },
    )
}

#[unsafe(no_mangle)]
extern "C" fn gpualloc_sim_kernels_run() -> u64 {
    driver().map_or(0, |_| contents::kernels_run())
}

#[unsafe(no_mangle)]
extern "C" fn gpualloc_sim_note(note: Pointer<u8>) {
    let _ = note.text().map(notes::write);
}

#[unsafe(no_mangle)]
extern "C" fn gpualloc_sim_read(address: u64, mut buffer: Pointer<u8>, bytes: usize) -> u32 {
    driver().and(buffer.items(bytes)).is_ok_and(|buffer| contents::read(address, buffer)).into()
}

#[unsafe(no_mangle)]
extern "C" fn gpualloc_sim_write(address: u64, mut data: Pointer<u8>, bytes: usize, is_exact: i32) {
    if driver().is_ok() {
        contents::write(address, bytes as u64, data.items(bytes).ok().as_deref(), is_exact != 0);
    }
}

#[unsafe(no_mangle)]
extern "C" fn gpualloc_sim_attach(address: u64, bytes: u64, values: usize, exact: usize) {
    if driver().is_ok() {
        contents::attach(address, Shadow { bytes, values, exact });
    }
}

#[unsafe(no_mangle)]
extern "C" fn gpualloc_sim_detach(address: u64, values: usize) {
    // A forked child, which has no driver, may have inherited the lock while it was held.
    if driver().is_ok() {
        contents::detach(address, values);
    }
}

#[unsafe(no_mangle)]
extern "C" fn gpualloc_sim_observe_reads(observer: Option<Observer>) {
    if driver().is_ok() {
        *lock(&OBSERVER) = observer;
    }
}

#[unsafe(no_mangle)]
extern "C" fn gpualloc_sim_holds_memory() -> i32 {
    device::holds_memory().into()
}

#[unsafe(no_mangle)]
extern "C" fn gpualloc_sim_take_over() {
    device::take_over();
    notes::take_over();
}

#[unsafe(no_mangle)]
extern "C" fn gpualloc_sim_hold(ordinal: i32, bytes: i64) -> i32 {
    let Ok(device) = device::device(ordinal) else { return 0 };
    if bytes < 0 {
        device.give_back(bytes.unsigned_abs());
    }
    device.take(bytes.max(0) as u64).into()
}

#[unsafe(no_mangle)]
extern "C" fn gpualloc_sim_kernels_captured() -> u64 {
    capture::KERNELS.load(Ordering::Relaxed)
}
