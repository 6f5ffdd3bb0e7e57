//! The rest of cuda.h, as symbols/ lists it. Nothing here takes or frees memory.

use crate::abi::{Error, Outcome};
use crate::state::{contents, context, device, notes};

macro_rules! stubs {
    ($($behaviour:ident(): $($name:ident)*;)*) => { export! { $($(fn $name @ 0 () { $behaviour(stringify!($name)) })*)* } };
}

fn succeed(_function: &str) -> Outcome {
    device::driver().map(drop)
}

/// It writes to device memory, which is then unknown.
fn compute(_function: &str) -> Outcome {
    context::current().map(|context| contents::run_kernel(context.device))
}

fn gap(function: &str) -> Outcome {
    notes::write(&format!("gap {function}"));
    Err(Error::NotSupported)
}

include!(concat!(env!("OUT_DIR"), "/stubs.rs"));
