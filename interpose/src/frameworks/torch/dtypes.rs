//! The types of elements, by `c10::ScalarType`. Its numbers are part of PyTorch's file format, and so never change.

/// A type's name, and the bytes of one element.
pub fn describe(number: u8) -> Option<(&'static str, u64)> {
    Some(match number {
        0 => ("uint8", 1),
        1 => ("int8", 1),
        2 => ("int16", 2),
        3 => ("int32", 4),
        4 => ("int64", 8),
        5 => ("float16", 2),
        6 => ("float32", 4),
        7 => ("float64", 8),
        8 => ("complex32", 4),
        9 => ("complex64", 8),
        10 => ("complex128", 16),
        11 => ("bool", 1),
        15 => ("bfloat16", 2),
        23 => ("float8_e5m2", 1),
        24 => ("float8_e4m3fn", 1),
        25 => ("float8_e5m2fnuz", 1),
        26 => ("float8_e4m3fnuz", 1),
        27 => ("uint16", 2),
        28 => ("uint32", 4),
        29 => ("uint64", 8),
        _ => return None,
    })
}
