//! The simulated CUDA runtime, versions 12 and 13. Signatures, layouts and codes are those of cuda_runtime_api.h.
#![allow(non_snake_case)]

/// Exports functions whose bodies give an `Outcome`, and keeps a failure as the thread's last error.
macro_rules! export {
    ($(fn $($name:ident)|+ ($($arguments:tt)*) $body:block)*) => {
        $(export!(@each [$($name)+] ($($arguments)*) $body);)*
    };
    (@each [$($name:ident)+] $arguments:tt $body:block) => { $(export!(@one $name $arguments $body);)+ };
    (@one $name:ident ($($argument:ident: $type:ty),* $(,)?) $body:block) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: $type),*) -> u32 {
            #[allow(clippy::too_many_arguments)]
            fn body($($argument: $type),*) -> $crate::errors::Outcome $body
            $crate::errors::record(body($($argument),*))
        }
    };
}

/// Calls the variant of a driver function that a CUDA version names.
macro_rules! driver {
    ($name:ident @ $version:literal ($($argument:expr),*)) => {{
        static FUNCTION: $crate::driver::Function = $crate::driver::Function::new(concat!(stringify!($name), "\0"), $version);
        FUNCTION.address().and_then(|address| {
            // SAFETY: each use passes the arguments that cuda.h declares for this variant.
            let function = unsafe { std::mem::transmute::<usize, extern "C" fn($(driver!(@type $argument)),*) -> u32>(address) };
            $crate::errors::check(function($($argument),*))
        })
    }};
    (@type $argument:expr) => { _ };
}

/// Exports functions that make sure of a context and hand their arguments, all of integer class, to the driver.
macro_rules! forward {
    ($($($name:ident)|+ ($($argument:ident),*) => $target:ident @ $version:literal;)*) => {
        export! {$(
            fn $($name)|+ ($($argument: usize),*) {
                $crate::context::ensure()?;
                driver!($target @ $version ($($argument),*))
            }
        )*}
    };
}

mod context;
mod devices;
mod driver;
mod errors;
mod kernels;
mod listed;
mod memory;
mod streams;

fn is_cuda_12() -> bool {
    env!("CUDA_MAJOR") == "12"
}
