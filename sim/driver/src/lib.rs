//! The simulated CUDA driver. Signatures, layouts and codes are those of cuda.h.
//!
//! `api` has the exports, and `state` what they act on.
#![allow(non_snake_case)]

/// Exports functions whose bodies give an `Outcome`, and lists them in `ENTRIES` for `cuGetProcAddress`.
///
/// Each name comes with the CUDA version from which its base name means it. In a body, `PER_THREAD` tells whether
/// the export is the twin for which stream 0 is the thread's own.
macro_rules! export {
    ($(fn $($name:ident @ $version:literal)|+ ($($arguments:tt)*) $body:block)*) => {
        $(export!(@each [$($name)+] ($($arguments)*) $body);)*
        pub const ENTRIES: &[$crate::abi::Entry] = &[$($(
            $crate::abi::Entry { name: stringify!($name), version: $version, address: $name as *const () },
        )+)*];
    };
    (@each [$($name:ident)+] $arguments:tt $body:block) => { $(export!(@one $name $arguments $body);)+ };
    (@one $name:ident ($($argument:ident: $type:ty),* $(,)?) $body:block) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: $type),*) -> u32 {
            #[allow(unused)]
            const PER_THREAD: bool = $crate::abi::is_per_thread(stringify!($name));
            #[allow(clippy::too_many_arguments)]
            fn body($($argument: $type),*) -> $crate::abi::Outcome $body
            // Twins would otherwise be folded into one address, and the tracker tells exports apart by address.
            std::hint::black_box(stringify!($name));
            body($($argument),*).map_or_else(|error| error as u32, |()| 0)
        }
    };
}

mod abi;
mod api;
mod state;
