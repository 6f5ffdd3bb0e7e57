//! The rest of nccl.h, as symbols/ lists it.

use crate::errors::Error;

macro_rules! stubs {
    (gap(): $($name:ident)*;) => {
        export! {$(
            fn $name() {
                gpualloc_sim_machine::note_gap(stringify!($name));
                Err(Error::NotSimulated)
            }
        )*}
    };
}

include!(concat!(env!("OUT_DIR"), "/stubs.rs"));
