//! Arrays and mipmapped arrays. They take exactly their elements, with no padding.

use crate::abi::{Error, Outcome, Pointer, require};
use crate::state::capture;
use crate::state::charge::{Charge, Kind, Resident};
use crate::state::context::{self, ARRAYS, Array};

const LAYERED: u32 = 0x01;
const CUBEMAP: u32 = 0x04;
const SPARSE: u32 = 0x40;
const DEFERRED: u32 = 0x80;

const MAX_EXTENT: u64 = 1 << 17;

/// `CUDA_ARRAY_DESCRIPTOR`, with extents of either width.
#[repr(C)]
struct Flat<Extent> {
    extents: [Extent; 2],
    format: u32,
    channels: u32,
}

/// `CUDA_ARRAY3D_DESCRIPTOR`.
#[repr(C)]
struct Solid<Extent> {
    extents: [Extent; 3],
    format: u32,
    channels: u32,
    flags: u32,
}

impl<Extent: Default> From<Flat<Extent>> for Solid<Extent> {
    fn from(Flat { extents: [width, height], format, channels }: Flat<Extent>) -> Self {
        Self { extents: [width, height, Extent::default()], format, channels, flags: 0 }
    }
}

/// The side of a square of elements, and its bytes.
fn tile(format: u32, channels: u32) -> Outcome<(u64, u64)> {
    require((1..=4).contains(&channels))?;
    let plain = |bytes: u32| require(channels != 3).map(|()| (1, u64::from(bytes * channels)));
    match format {
        0x01 | 0x08 => plain(1),
        0x02 | 0x09 | 0x10 => plain(2),
        0x03 | 0x0a | 0x20 => plain(4),
        // Normalised integers: 8 and 16 bits, by 1, 2 and 4 channels.
        0xc0..=0xcb => Ok((1, [1, 2, 4, 2, 4, 8][(format - 0xc0) as usize % 6])),
        0x91 | 0x92 | 0x97 | 0x98 => Ok((4, 8)), // BC1, BC4
        0x93..=0x9e => Ok((4, 16)),              // the other block-compressed formats
        0xb0 => Ok((2, 6)),                      // NV12
        0x9f | 0xa1 => Ok((2, 12)),              // P010, P016
        _ => Err(Error::InvalidValue),
    }
}

fn create<Extent: Into<u64>>(shape: Solid<Extent>, levels: Option<u32>) -> Outcome<usize> {
    let context = context::current()?.owner()?;
    capture::unsafe_call()?;
    let ((side, tile_bytes), [width, height, depth]) =
        (tile(shape.format, shape.channels)?, shape.extents.map(Into::into));
    require(width > 0 && width.max(height).max(depth) <= MAX_EXTENT)?;
    let has_layers = shape.flags & (LAYERED | CUBEMAP) != 0;
    let levels = levels.map(|levels| levels.clamp(1, 1 + width.max(height).max(depth).ilog2()));
    let level_bytes = |level: u32| {
        let tiles = |extent: u64| (extent >> level).max(1).div_ceil(side);
        tiles(width) * tiles(height) * (if has_layers { depth } else { depth >> level }).max(1) * tile_bytes
    };
    let bytes =
        if shape.flags & (SPARSE | DEFERRED) == 0 { (0..levels.unwrap_or(1)).map(level_bytes).sum() } else { 0 };
    let resident = Resident::take(context.device, bytes)?;
    let _memory = (Charge::new(context.device, Kind::Array, bytes), resident);
    Ok(ARRAYS.insert(Array { context: context.handle, levels, _memory }))
}

fn destroy(handle: usize, mipmapped: bool) -> Outcome {
    context::current()?;
    capture::unsafe_call()?;
    if ARRAYS.with(handle, |array| array.levels.is_some())? == mipmapped {
        ARRAYS.remove(handle).map(drop)
    } else {
        Err(Error::InvalidHandle)
    }
}

export! {
    fn cuArrayCreate @ 2000 (handle: Pointer<usize>, shape: Pointer<Flat<u32>>) {
        handle.fill(|| create(shape.get()?.into(), None))
    }
    fn cuArrayCreate_v2 @ 3020 (handle: Pointer<usize>, shape: Pointer<Flat<u64>>) {
        handle.fill(|| create(shape.get()?.into(), None))
    }
    fn cuArray3DCreate @ 2000 (handle: Pointer<usize>, shape: Pointer<Solid<u32>>) {
        handle.fill(|| create(shape.get()?, None))
    }
    fn cuArray3DCreate_v2 @ 3020 (handle: Pointer<usize>, shape: Pointer<Solid<u64>>) {
        handle.fill(|| create(shape.get()?, None))
    }
    fn cuArrayDestroy @ 2000 (handle: usize) { destroy(handle, false) }

    fn cuMipmappedArrayCreate @ 5000 (handle: Pointer<usize>, shape: Pointer<Solid<u64>>, levels: u32) {
        handle.fill(|| create(shape.get()?, Some(levels)))
    }
    // A level's handle is in no table, since it cannot be destroyed by itself.
    fn cuMipmappedArrayGetLevel @ 5000 (level_handle: Pointer<usize>, handle: usize, level: u32) {
        require(ARRAYS.with(handle, |array| level < array.levels.unwrap_or(0))?)?;
        level_handle.put(handle + ((level as usize + 1) << 40))
    }
    fn cuMipmappedArrayDestroy @ 5000 (handle: usize) { destroy(handle, true) }
}
