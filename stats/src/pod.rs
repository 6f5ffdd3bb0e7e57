//! Structures that may be read from any bytes.
//!
//! bytemuck's derive macro makes the same checks, but the injected library's build would have to compile a Rust
//! parser for it first.

/// Declares a `repr(C)` structure that is [`Pod`](bytemuck::Pod).
///
/// It does not compile with padding:
///
/// ```compile_fail,E0080
/// gpualloc_stats::pod! { struct Padded { small: u8, large: u64, } }
/// ```
///
/// Nor with a field of which some bytes are no value:
///
/// ```compile_fail,E0277
/// gpualloc_stats::pod! { struct Flag { set: bool, } }
/// ```
#[macro_export]
macro_rules! pod {
    ($(#[$about:meta])* $vis:vis struct $name:ident { $($(#[$note:meta])* $field_vis:vis $field:ident: $type:ty,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy)]
        #[repr(C)]
        $vis struct $name { $($(#[$note])* $field_vis $field: $type,)* }

        const _: () = {
            const fn pod_bytes<T: bytemuck::Pod>() -> usize {
                size_of::<T>()
            }
            assert!(size_of::<$name>() == 0 $(+ pod_bytes::<$type>())*, "the structure has padding");
        };
        // SAFETY: every field is `Pod`, so zeros are a value of each.
        unsafe impl bytemuck::Zeroable for $name {}
        // SAFETY: it is `repr(C)`, and the assertion above shows that every field is `Pod` and that none is padded.
        unsafe impl bytemuck::Pod for $name {}
    };
}
