//! What an event consists of.

use alloc::vec::Vec;

use gpualloc_model::{Layer, Phase};
use gpualloc_stats::layout::{Id, Label, MAX_DIMENSIONS};
use gpualloc_stats::write::StatsFile;

use crate::Names;

/// The N of `cuda:N` in this process.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(transparent)]
pub struct Ordinal(pub u32);

/// Something, such as a context, whose end also ends its blocks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Owner(pub u16);

impl Owner {
    pub const NONE: Self = Self(0);
    /// Of the driver's blocks that come from a stream-ordered pool. It never ends.
    pub const STREAM_POOL: Self = Self(u16::MAX);
}

/// Where and how a block is counted.
#[derive(Clone, Copy, Debug)]
pub struct Booking {
    pub device: Option<Ordinal>,
    pub layer: Layer,
    pub owner: Owner,
    /// The block's size is only an estimate.
    pub estimated: bool,
    /// A pool's own figure for its size. In the driver's layer, the least that stream-ordered pools hold just now.
    pub pool_bytes: Option<u64>,
    pub label: Label,
    /// The label's category is a guess, which gives way to any that is learnt from the program's own objects.
    pub guessed: bool,
    pub phase: Option<Phase>,
}

impl Booking {
    pub const PINNED: Self = Self {
        device: None,
        layer: Layer::Pinned,
        owner: Owner::NONE,
        estimated: false,
        pool_bytes: None,
        label: Label::NONE,
        guessed: false,
        phase: None,
    };

    pub fn on(device: Ordinal, layer: Layer) -> Self {
        Self { device: Some(device), layer, ..Self::PINNED }
    }
}

/// The machine and the calling thread.
pub trait Host: Sync {
    /// On the monotonic clock. It is asked at each event, so it may be coarse.
    fn now_ns(&self) -> u64;
    fn precise_ns(&self) -> u64;
    fn device(&self, ordinal: Ordinal) -> Option<DeviceProperties>;
    fn free_bytes(&self, ordinal: Ordinal) -> Option<u64>;
    /// The calling thread's id and name.
    fn thread(&self, stats: &StatsFile) -> Option<(u32, Vec<u8>)>;
}

pub struct DeviceProperties {
    pub uuid: [u8; 16],
    /// Padded with zeros.
    pub name: [u8; 128],
    pub total_bytes: u64,
}

/// Where an allocation came from. Each one is asked for its fingerprint, and only a new one for its description.
pub trait Caller {
    /// Equal fingerprints must mean equal descriptions. None makes it a new one.
    fn fingerprint(&self, wanted: Wanted) -> Option<u64>;

    fn describe(&self, names: &Names, wanted: Wanted) -> Description;

    /// Asked only for a block that is larger than any that its site has had a shape for.
    fn shape(&self) -> Option<Shape> {
        None
    }
}

#[derive(Clone, Copy)]
pub struct Wanted {
    pub frames: bool,
    /// The library of the first native frame outside this library, the driver, the runtime and libc.
    pub library: bool,
}

/// Each record is none if it is not wanted or cannot be had.
#[derive(Clone, Copy, Default)]
pub struct Description {
    pub library: Id,
    pub stack: Id,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub dtype: &'static str,
    pub dimensions: usize,
    pub extents: [u64; MAX_DIMENSIONS],
}
