//! The simulated NCCL. Signatures and codes are those of nccl.h.
//!
//! Small buffers really travel between the ranks, since programs steer by them: sizes, flags, pickled objects and
//! barriers. Large ones carry nothing and wait for nobody. Under `--world` every peer is a mirror image of the caller.
#![allow(non_snake_case)]

/// Exports functions whose bodies give an `Outcome`. A `…Config` twin has one more argument, which is not read.
macro_rules! export {
    ($(fn $($name:ident)|+ ($($arguments:tt)*) $body:block)*) => {
        $(export!(@each [$($name)+] ($($arguments)*) $body);)*
    };
    (@each [$($name:ident)+] $arguments:tt $body:block) => { $(export!(@one $name $arguments $body);)+ };
    (@one $name:ident ($($argument:ident: $type:ty),* $(,)?) $body:block) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: $type),*) -> u32 {
            fn body($($argument: $type),*) -> $crate::errors::Outcome $body
            $crate::errors::record(body($($argument),*))
        }
    };
}

mod collectives;
mod communicator;
mod device;
mod elements;
mod errors;
mod exchange;
mod lifecycle;
mod listed;
mod mail;
