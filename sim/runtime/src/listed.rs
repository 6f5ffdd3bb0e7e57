//! The rest of cuda_runtime_api.h, as symbols/ lists it. Nothing here takes or frees memory.

use gpualloc_sim_machine::{alias, note_gap, run_kernel};

use crate::context::ensure;
use crate::errors::{Error, Outcome};

macro_rules! stubs {
    ($($behaviour:ident $parameters:tt: $($name:ident)*;)*) => { $($(stubs!(@one $behaviour $parameters $name);)*)* };
    (@one same_as ($target:ident) $name:ident) => { alias!($name => stringify!($target)); };
    (@one $behaviour:ident () $name:ident) => { export! { fn $name() { $behaviour(stringify!($name)) } } };
}

fn succeed(_function: &str) -> Outcome {
    Ok(())
}

/// It writes to device memory, which is then unknown.
fn compute(_function: &str) -> Outcome {
    ensure().map(|()| run_kernel())
}

fn gap(function: &str) -> Outcome {
    note_gap(function);
    Err(Error::NOT_SUPPORTED)
}

include!(concat!(env!("OUT_DIR"), "/stubs.rs"));
