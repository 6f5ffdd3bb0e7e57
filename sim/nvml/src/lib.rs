//! The simulated NVML. Signatures, layouts and codes are those of nvml.h.
#![allow(non_snake_case)]

/// Exports functions whose bodies give an [`Outcome`].
macro_rules! export {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: $type),*) -> u32 {
            fn body($($argument: $type),*) -> $crate::abi::Outcome $body
            body($($argument),*).map_or_else(|error| error as u32, |()| 0)
        }
    )*};
}

mod abi;
mod cost;
mod identity;
mod listed;
mod memory;
mod nvlink;
mod session;
