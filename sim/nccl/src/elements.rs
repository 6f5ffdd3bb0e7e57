//! NCCL's data types, and their reductions.

use crate::device::Values;
use crate::errors::{Error, Outcome};

/// Integers steer programs, and bytes hold pickled objects. Of floats only a barrier's or a few scalars are known.
const MAX_INTEGER_BYTES: usize = 16 << 20;
const MAX_FLOAT_BYTES: usize = 256;

const SUM: u32 = 0;
const PRODUCT: u32 = 1;
const MAX: u32 = 2;
const MIN: u32 = 3;
const AVERAGE: u32 = 4;
/// A sum of values that are first multiplied. The factor is not kept, so the result is unknown.
pub const SCALED_SUM: u32 = 5;

/// A number of elements of one `ncclDataType_t`.
#[derive(Clone, Copy)]
pub struct Elements {
    kind: u32,
    pub bytes: usize,
}

impl Elements {
    pub fn new(count: usize, kind: u32) -> Outcome<Self> {
        let each = [1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1].get(kind as usize);
        Ok(Self { kind, bytes: each.and_then(|&each| count.checked_mul(each)).ok_or(Error::InvalidArgument)? })
    }

    pub fn are_carried(self) -> bool {
        self.bytes <= if self.kind <= 5 { MAX_INTEGER_BYTES } else { MAX_FLOAT_BYTES }
    }

    /// Combines one part from each rank by an `ncclRedOp_t`. A part of which nothing is known counts as zeros.
    pub fn reduce(self, operation: u32, parts: &[&Values]) -> Values {
        macro_rules! reduce {
            ($type:ty, $wide:ty, $add:expr, $multiply:expr) => {{
                let element = |part: &Values, at: usize| {
                    let bytes = part.bytes.get(at..).and_then(<[u8]>::first_chunk);
                    bytes.map_or(0 as $type, |&bytes| <$type>::from_ne_bytes(bytes))
                };
                let combine: fn($type, $type) -> $type = match operation {
                    SUM | AVERAGE => $add,
                    PRODUCT => $multiply,
                    MAX => <$type>::max,
                    MIN => <$type>::min,
                    _ => return Values::default(),
                };
                let results = (0..self.bytes).step_by(size_of::<$type>()).flat_map(|at| {
                    let all = parts.iter().map(|part| element(part, at)).reduce(combine).unwrap_or_default();
                    if operation == AVERAGE { (all as $wide / parts.len() as $wide) as $type } else { all }
                        .to_ne_bytes()
                });
                results.collect()
            }};
            ($type:ty) => {
                reduce!($type, i128, <$type>::wrapping_add, <$type>::wrapping_mul)
            };
        }
        let bytes = match self.kind {
            _ if parts.iter().all(|part| part.bytes.is_empty()) => return Values::default(),
            0 => reduce!(i8),
            1 => reduce!(u8),
            2 => reduce!(i32),
            3 => reduce!(u32),
            4 => reduce!(i64),
            5 => reduce!(u64),
            7 => reduce!(f32, f64, |a, b| a + b, |a, b| a * b),
            8 => reduce!(f64, f64, |a, b| a + b, |a, b| a * b),
            _ => return Values::default(),
        };
        Values { bytes, exact: parts.iter().all(|part| part.exact) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn int32(numbers: [i32; 2], exact: bool) -> Values {
        Values { bytes: numbers.map(i32::to_ne_bytes).concat(), exact }
    }

    #[test]
    fn a_reduction_is_exact_only_if_every_part_is() {
        let (elements, one, other) = (Elements::new(2, 2).unwrap(), int32([6, -1], true), int32([2, 5], true));
        for (operation, result) in
            [(SUM, [8, 4]), (PRODUCT, [12, -5]), (MAX, [6, 5]), (MIN, [2, -1]), (AVERAGE, [4, 2])]
        {
            assert_eq!(elements.reduce(operation, &[&one, &other]), int32(result, true));
        }
        assert_eq!(elements.reduce(SUM, &[&one, &Values::default()]), int32([6, -1], false));
        assert_eq!(elements.reduce(SCALED_SUM, &[&one, &other]), Values::default());
    }
}
