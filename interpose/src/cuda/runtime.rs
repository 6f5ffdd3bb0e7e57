//! `cudaMalloc`, for a runtime that has reached the driver by a way that the hooks did not see.

use crate::account::{self, Key, Layer};
use crate::call::{Call, Returned};
use crate::thread;

pub fn malloc(call: &Call) -> Returned {
    let attempts = || thread::with(|thread| thread.attempts.get());
    let before = attempts();
    let returned = call.forward();
    let bytes = call.argument::<u64>(1);
    if attempts() != before || bytes == 0 {
        return returned;
    }
    if returned.succeeded() {
        // SAFETY: the call has succeeded, and so has written it.
        let key = Key::address(unsafe { call.pointee(0) }.unwrap_or(0));
        account::count(|tracker| tracker.allocated(call, key, bytes, tracker.in_current_context(Layer::Driver)?));
    } else if returned.out_of_memory() {
        account::count(|tracker| {
            tracker.in_current_context(Layer::Driver).map_or(Some(()), |place| tracker.refused(call, bytes, place))
        });
    }
    returned
}
