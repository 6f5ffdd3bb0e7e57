//! `dlclose`, after which an address can mean something else.

use crate::call::{Call, Returned};
use crate::loader::Unloading;
use crate::{errno, stack};

pub fn close(call: &Call) -> Returned {
    let unloading = errno::keeping(Unloading::begin);
    let returned = call.forward();
    errno::keeping(|| unloading.end(stack::forget_addresses));
    returned
}
