//! Reads the fields of CPython's structs.

/// Where every object has its class.
pub const TYPE: usize = 8;

/// # Safety
/// The struct at `base` must be alive, and have a `T` there.
#[inline(always)]
pub unsafe fn field<T: Copy>(base: usize, offset: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe { *((base + offset) as *const T) }
}

// In a type object. These are the same in every version.
pub const NAME: usize = 24;
pub const BASIC_SIZE: usize = 32;
pub const FLAGS: usize = 168;
pub const TRAVERSE: usize = 184;
pub const WEAK_LIST_OFFSET: usize = 208;
pub const MEMBERS: usize = 240;
pub const BASE: usize = 256;
pub const CLASS_DICT: usize = 264;
pub const DICT_OFFSET: usize = 288;
pub const ALL_BASES: usize = 344;

pub const INLINE_VALUES: u64 = 1 << 2;
pub const MANAGED_DICT: u64 = 1 << 4;
pub const DEFINED_IN_PYTHON: u64 = 1 << 9;
pub const HOLDS_REFERENCES: u64 = 1 << 14;
pub const LIST_OR_TUPLE: u64 = 1 << 25 | 1 << 26;
pub const DICT: u64 = 1 << 29;
pub const EXCEPTION: u64 = 1 << 30;
pub const CLASS: u64 = 1 << 31;

/// The addresses of a tuple's items. From 3.14 on a tuple keeps its hash before them.
///
/// # Safety
/// The tuple must be alive for `'a`.
pub unsafe fn tuple_items<'a>(minor: u32, tuple: usize) -> &'a [usize] {
    // SAFETY: the caller's promise.
    unsafe {
        core::slice::from_raw_parts((tuple + if minor >= 14 { 32 } else { 24 }) as *const usize, field(tuple, 16))
    }
}
