//! Thread-local values in the static block, which cost no call to reach, need no allocation, and last through the
//! thread's destructors.

/// `fn name() -> Type;` defines a function that gives this thread's value.
///
/// The value starts as zeros, which must be valid for the type. The reference must not leave the thread, which a type
/// made of `Cell`s ensures.
macro_rules! per_thread {
    ($(#[$about:meta])* fn $name:ident() -> $type:ty;) => {
        core::arch::global_asm!(
            concat!(".pushsection .tbss.gpualloc_", stringify!($name), ", \"awT\", @nobits"),
            ".balign {align}",
            concat!(".globl gpualloc_", stringify!($name)),
            concat!(".hidden gpualloc_", stringify!($name)),
            concat!(".type gpualloc_", stringify!($name), ", @object"),
            concat!("gpualloc_", stringify!($name), ": .zero {size}"),
            ".popsection",
            align = const align_of::<$type>(),
            size = const size_of::<$type>(),
        );

        $(#[$about])*
        #[inline(always)]
        fn $name() -> &'static $type {
            let address: *const $type;
            // SAFETY: this is the initial-exec way to a thread-local, and the macro's user vouches for the type.
            unsafe {
                $crate::arch::thread_local_address!(concat!("gpualloc_", stringify!($name)), address);
                &*address
            }
        }
    };
}

pub(crate) use per_thread;
