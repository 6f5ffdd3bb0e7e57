//! Arrays. The driver does not say how large they are, so their sizes are estimates that leave out its padding.

use gpualloc_account::{Booking, Key};
use gpualloc_model::Layer;

use super::owners;
use super::{allocate, free};
use crate::call::{Call, Returned, Width};

/// `CUDA_ARRAY_DESCRIPTOR`.
#[repr(C)]
struct Flat<W> {
    extents: [W; 2],
    format: u32,
    channels: u32,
}

/// `CUDA_ARRAY3D_DESCRIPTOR`.
#[repr(C)]
struct Shape<W> {
    extents: [W; 3],
    format: u32,
    channels: u32,
    flags: u32,
}

const LAYERED_OR_CUBEMAP: u32 = 0x01 | 0x04;
/// Such an array is backed by memory that `cuMemCreate` has counted.
const SPARSE_OR_DEFERRED: u32 = 0x40 | 0x80;

pub fn create_2d<W: Width>(call: &Call) -> Returned {
    create(call, || {
        // SAFETY: the driver has read it.
        let Flat::<W> { extents: [width, height], format, channels } = unsafe { call.pointee(1) }?;
        Some(Shape { extents: [width.into(), height.into(), 0], format, channels, flags: 0 }.bytes(1))
    })
}

pub fn create_3d<W: Width>(call: &Call) -> Returned {
    // SAFETY: the driver has read it.
    create(call, || Some(unsafe { call.pointee::<Shape<W>>(1) }?.bytes(1)))
}

pub fn create_mipmapped(call: &Call) -> Returned {
    // SAFETY: the driver has read it.
    create(call, || Some(unsafe { call.pointee::<Shape<u64>>(1) }?.bytes(call.argument::<u32>(2) as u32)))
}

pub fn destroy(call: &Call) -> Returned {
    free(call, Key::array(call.argument::<u64>(0)))
}

fn create(call: &Call, bytes: impl Fn() -> Option<u64>) -> Returned {
    // SAFETY: the call has succeeded, and so has written it.
    let made = || Some((Key::array(unsafe { call.pointee(0) }?), bytes().filter(|&bytes| bytes != 0)?));
    allocate(
        call,
        || bytes().unwrap_or(0),
        made,
        |tracker, _| Some(Booking { estimated: true, ..owners::in_current_context(tracker, Layer::Driver)? }),
    )
}

impl<W: Width> Shape<W> {
    fn bytes(&self, levels: u32) -> u64 {
        if self.flags & SPARSE_OR_DEFERRED != 0 {
            return 0;
        }
        let [width, height, depth] = self.extents.map(|extent| extent.into().max(1));
        let (layers, depth) = if self.flags & LAYERED_OR_CUBEMAP != 0 { (depth, 1) } else { (1, depth) };
        let (bits, block) = element(self.format, self.channels);
        let level_bits = |level: u32| {
            let [width, height, depth] = [width, height, depth].map(|extent| (extent >> level).max(1));
            let rounded = |extent: u64| extent.div_ceil(block).saturating_mul(block);
            [rounded(width), rounded(height), depth, layers].into_iter().fold(bits, u64::saturating_mul)
        };
        let levels = levels.clamp(1, 1 + width.max(height).max(depth).ilog2());
        (0..levels).map(level_bits).fold(0, u64::saturating_add).div_ceil(8)
    }
}

/// Bits for each element of a `CUarray_format`, and the side of the blocks in which it is stored.
fn element(format: u32, channels: u32) -> (u64, u64) {
    let channels = u64::from(channels);
    match format {
        0x01 | 0x08 => (8 * channels, 1),
        0x02 | 0x09 | 0x10 => (16 * channels, 1),
        // Block-compressed.
        0x91 | 0x92 | 0x97 | 0x98 => (4, 4),
        0x93..=0x96 | 0x99..=0x9e => (8, 4),
        // Normalised, packed and YUV formats, which fix their own channels.
        0xc0 | 0xc6 => (8, 1),
        0xb0 | 0x53 | 0x59 => (12, 1),
        0xc1 | 0xc3 | 0xc7 | 0xc9 | 0xa2 | 0xa5 | 0x51 | 0x55 | 0x5b => (16, 1),
        0x9f | 0xa1 | 0xb2 | 0xb4 | 0x54 | 0x57 | 0x5a | 0x5d => (24, 1),
        0xc2 | 0xc4 | 0xc8 | 0xca | 0xa3 | 0xa4 | 0xa6..=0xa9 | 0x50 | 0x52 | 0x56 | 0x5c => (32, 1),
        0xb3 | 0xb5 | 0x58 | 0x5e => (48, 1),
        0xc5 | 0xcb | 0xb1 => (64, 1),
        _ => (32 * channels, 1),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FLOAT: u32 = 0x20;

    fn bytes(extents: [u64; 3], format: u32, flags: u32, levels: u32) -> u64 {
        Shape { extents, format, channels: 2, flags }.bytes(levels)
    }

    #[test]
    fn a_missing_extent_counts_as_one() {
        assert_eq!(bytes([100, 0, 0], FLOAT, 0, 1), 100 * 8);
    }

    #[test]
    fn levels_halve_down_to_one_element_but_layers_do_not() {
        assert_eq!(bytes([4, 4, 4], FLOAT, 0, 99), (64 + 8 + 1) * 8);
        assert_eq!(bytes([4, 4, 6], FLOAT, 0x04, 99), (16 + 4 + 1) * 6 * 8);
    }

    #[test]
    fn compressed_and_subsampled_formats_have_their_own_sizes() {
        assert_eq!(bytes([5, 4, 0], 0x91, 0, 1), 2 * 8);
        assert_eq!(bytes([1920, 1080, 0], 0xb0, 0, 1), 1920 * 1080 * 3 / 2);
    }

    #[test]
    fn sparse_arrays_are_empty_and_absurd_ones_do_not_overflow() {
        assert_eq!(bytes([64, 64, 0], FLOAT, 0x40, 1), 0);
        assert!(bytes([u64::MAX; 3], 0x91, 0, u32::MAX) > 1 << 60);
    }
}
