//! What a stats file holds: a [`Header`], then records that are only ever appended.
//!
//! Everything is made of 64-bit words. A record starts on a cache line with one word for its kind and length, then
//! has its fields, then any tail. Times are nanoseconds of the monotonic clock.

use bytemuck::{Pod, Zeroable};
use gpualloc_model::{Category, Layer};

pub const MAGIC: u64 = u64::from_le_bytes(*b"gpualloc");
/// Changes with anything in this folder.
pub const VERSION: u64 = 5;

pub const LINE_WORDS: usize = 8;
pub const MAX_FILE_BYTES: usize = 64 << 20;
pub const MAX_DEVICES: usize = 64;
/// Each layer, on each device and on none.
pub const MAX_COUNTER_SETS: usize = (MAX_DEVICES + 1) * Layer::ALL.len();
pub const MAX_DIMENSIONS: usize = 8;
pub const CATEGORIES: usize = Category::ALL.len();
pub const STRETCHES: usize = 64;
/// One for each [`SiteList`].
pub const SITE_LISTS: usize = 5;
/// In one [`Search`].
pub const MAX_KEEPERS: usize = 256;
pub const MAX_KEEPER_SHARES: usize = 1024;
pub const MAX_FRAMES: usize = 128;
pub const MAX_TEXT_BYTES: usize = 4096;

/// A record, by the cache line where it starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Id(pub u64);

impl Id {
    /// No record. The header is there, and nothing refers to the header.
    pub const NONE: Self = Self(0);
    pub const HEADER: Self = Self(0);

    pub(crate) fn word(self) -> usize {
        (self.0 as u32 as usize) * LINE_WORDS
    }
}

pub trait Record: Pod {
    const KIND: u32;
    const TAIL: usize = 1 + words::<Self>();
}

pub const fn words<T>() -> usize {
    size_of::<T>() / 8
}

/// The word of a record at which a field starts.
#[macro_export]
macro_rules! field {
    ($record:ident.$field:ident) => {
        1 + core::mem::offset_of!($crate::layout::$record, $field) / 8
    };
}

macro_rules! plain {
    ($($(#[$about:meta])* $name:ident $(= $kind:literal)? { $($(#[$note:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$about])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
        #[repr(C)]
        pub struct $name { $($(#[$note])* pub $field: $type,)* }
        $(impl Record for $name { const KIND: u32 = $kind; })?
    )*};
}

mod records;
mod values;

pub use records::*;
pub use values::*;

pub const UNKNOWN: u64 = u64::MAX;
pub const NOTED: Id = Id(1);

/// In each side of a timeline.
pub const INTERVALS: usize = 1024;

/// The tail of a [`CounterSet`], in words from the record's start.
pub mod counter_set {
    use super::{CounterSet, Event, INTERVALS, LINE_WORDS, ParentUsage, Record, words};

    pub const RING_EVENTS: u64 = 1024;

    /// Parent usages and timelines come in pairs, so that one is whole while the other is rewritten.
    pub const fn parent_usage(side: usize) -> usize {
        CounterSet::TAIL + side * words::<ParentUsage>()
    }

    pub const fn timeline(side: usize) -> usize {
        parent_usage(2).next_multiple_of(LINE_WORDS) + side * INTERVALS
    }

    pub const fn event(number: u64) -> usize {
        timeline(2) + (number % RING_EVENTS) as usize * words::<Event>()
    }

    pub const WORDS: usize = event(RING_EVENTS - 1) + words::<Event>();
}

/// The written part of a timeline, which starts with the stats file.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span {
    pub side: usize,
    /// How often neighbouring intervals have been merged.
    pub merges: u32,
    pub intervals: usize,
}

impl Span {
    /// An interval is 2^shift ns. The first are 4 ms, which is a tick of the coarse clock.
    pub const fn shift(merges: u32) -> u32 {
        22 + merges
    }

    pub fn pack(self) -> u64 {
        self.side as u64 | u64::from(self.merges) << 8 | (self.intervals as u64) << 16
    }

    pub fn unpack(word: u64) -> Self {
        let intervals = ((word >> 16) as usize).min(INTERVALS);
        Self { side: word as usize & 1, merges: u32::from((word >> 8) as u8).min(32), intervals }
    }
}

/// Something that the user should know about a process's figures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Note {
    /// The stats file could not grow.
    NoRoom,
    /// An event could not be counted.
    Missed,
    /// A function was handed out without a hook.
    UnknownFunction,
    /// An address was allocated twice with no free between.
    UnseenFree,
    TooManyThreads,
    TooManySites,
    UnknownPython,
    /// A framework keeps no figures in this mode.
    NoFrameworkStats,
    UnknownFramework,
    /// A pool of the program's has a name that cannot be used, or is one too many.
    RefusedPool,
}

impl Note {
    pub const ALL: [Self; 10] = [
        Self::NoRoom,
        Self::Missed,
        Self::UnknownFunction,
        Self::UnseenFree,
        Self::TooManyThreads,
        Self::TooManySites,
        Self::UnknownPython,
        Self::NoFrameworkStats,
        Self::UnknownFramework,
        Self::RefusedPool,
    ];
}

/// The file in which a job's processes add up their bytes on one device.
pub mod tally {
    pub const PEAK_BYTES: usize = 0;
    pub const PEAK_AT_NS: usize = 1;
    pub const SLOTS_USED: usize = 2;
    /// From here on, pairs of words: a stats file's token, and its live bytes.
    pub const SLOTS: usize = 8;
    pub const WORDS: usize = 4096;
}
