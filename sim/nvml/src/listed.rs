//! The rest of nvml.h, as symbols/ lists it. A real card does not support all of it either, so callers go on.

use crate::abi::Error;
use crate::session::Handle;

macro_rules! stubs {
    ($($behaviour:ident(): $($name:ident)*;)*) => { $($(stubs!(@one $behaviour $name);)*)* };
    (@one gap $name:ident) => { export! { fn $name() { Err(Error::NotSupported) } } };
    (@one gap_of_device $name:ident) => {
        export! { fn $name(device: Handle) { device.open().and(Err(Error::NotSupported)) } }
    };
}

include!(concat!(env!("OUT_DIR"), "/stubs.rs"));
