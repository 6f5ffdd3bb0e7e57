//! `cudaMalloc`, for a runtime that has reached the driver by a way that the hooks did not see.

use gpualloc_account::{Key, Tracker};
use gpualloc_model::Layer;

use super::owners;
use crate::call::{Call, Returned};
use crate::process;

pub fn malloc(call: &Call) -> Returned {
    let before = process::attempts();
    let returned = call.forward();
    let bytes = call.argument::<u64>(1);
    if process::attempts() != before || bytes == 0 {
        return returned;
    }
    // SAFETY: the call has succeeded, and so has written it.
    let made = || Some((Key::address(unsafe { call.pointee(0) }?), bytes));
    let booking = |tracker: &Tracker, _| owners::in_current_context(tracker, Layer::Driver);
    super::count_allocation(call, returned, || bytes, made, booking)
}
