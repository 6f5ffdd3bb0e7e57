//! What a segment holds: a [`Header`], then records that are only ever appended.
//!
//! Everything is made of 64-bit words. A record starts on a cache line with one word for its kind and length, then
//! has its fields, then any tail. Times are nanoseconds of the monotonic clock.

use bytemuck::{Pod, Zeroable};
use gpualloc_model::{Category, Layer, Phase};

pub const MAGIC: u64 = u64::from_le_bytes(*b"gpualloc");
/// Changes with anything in this file.
pub const VERSION: u64 = 2;

pub const LINE_WORDS: usize = 8;
pub const MAX_SEGMENT_BYTES: usize = 64 << 20;
pub const MAX_DEVICES: usize = 64;
/// Each layer, on each device and on none.
pub const MAX_COUNTER_SETS: usize = (MAX_DEVICES + 1) * Layer::ALL.len();
pub const MAX_DIMENSIONS: usize = 8;
pub const CATEGORIES: usize = Category::ALL.len();
pub const STRETCHES: usize = 64;
/// One for each [`SiteList`].
pub const SITE_LISTS: usize = 5;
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
    /// Where the tail starts.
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

plain! {
    Header = 1 {
        magic: u64,
        version: u64,
        /// Records up to here are whole.
        used_words: u64,
        last_counter_set: Id,
        last_device: Id,
        pid: u64,
        ppid: u64,
        /// One more than the rank, or 0.
        rank: u64,
        /// A [`Text`] of arguments, each ended by a zero byte.
        command: Id,
        started_ns: u64,
        /// These three are written by a process that exits normally.
        ended_ns: u64,
        rss_bytes: u64,
        peak_rss_bytes: u64,
        /// How many training steps have ended.
        steps: u64,
        /// How many times a model has been run again, forward or backward.
        passes: u64,
        /// A [`Text`] of the frameworks' variables that are set, as `NAME=value`, each ended by a zero byte.
        settings: Id,
        /// The framework's layout has been checked, so categories are more than guesses.
        categories_exact: u64,
        /// By [`Note`]: 0, or [`NOTED`], or the [`Text`] that it is about.
        notes: [Id; Note::ALL.len()],
    }

    /// The tail has the bytes.
    Text = 2 {
        bytes: u64,
    }

    Device = 3 {
        previous: Id,
        ordinal: u64,
        uuid: [u8; 16],
        name: Id,
        total_bytes: u64,
        has_context: u64,
        /// How many there have been; only some are kept.
        failures: u64,
    }

    /// The counts of one layer on one device. The tail is laid out in [`counter_set`].
    CounterSet = 4 {
        previous: Id,
        /// None for a layer that belongs to the process.
        device: Id,
        layer: Id,
        /// The number of the newest [`Event`].
        published: u64,
        /// A packed [`Span`].
        span: u64,
        inexact: u64,
        /// Its totals are read from its owner.
        polled: u64,
        limit_bytes: u64,
        /// Never freed, but ended with its owner.
        reclaimed_bytes: u64,
        /// Only in the driver's layer: now, and at its peak.
        kept: Kept,
        kept_at_peak: Kept,
        peak_moment: Moment,
        /// A [`CategoryTimeline`], if its blocks have categories.
        categories: Id,
        /// Its [`Stretches`], once one has ended.
        stretches: Id,
        pool_use: PoolUse,
    }

    Thread = 5 {
        tid: u64,
        name: Id,
    }

    ThreadRow = 6 {
        counter_set: Id,
        /// None in the row for all other threads.
        thread: Id,
        counts: Counts,
    }

    /// The blocks of one [`Site`] that have one category and module.
    SiteRow = 7 {
        site: Id,
        label: Label,
        counts: SiteCounts,
    }

    /// The tail has one word a frame, innermost first: a [`Code`] and a line, or a [`Module`] and an offset.
    Stack = 8 {
        frames: u64,
        /// The stack with which it goes on outward, if any.
        outer: Id,
    }

    Code = 9 {
        function: Id,
        file: Id,
    }

    Module = 10 {
        path: Id,
        build_id: Id,
    }

    /// A slot that later failures may take over. The tail has each [`SiteList`] in turn.
    Failure = 11 {
        /// New for each writing. It is written last, and is 0 while the rest is being written.
        revision: u64,
        /// Counts from 1 on its device.
        number: u64,
        counter_set: Id,
        site: Id,
        thread: Id,
        at_ns: u64,
        recovered: u64,
        requested_bytes: u64,
        live_bytes: u64,
        /// Or [`UNKNOWN`].
        device_free_bytes: u64,
        parent_usage: ParentUsage,
        moment: Moment,
        categories: [u64; CATEGORIES],
        progress: Progress,
        map: PoolMap,
        /// By [`SiteList`].
        lengths: [u64; SITE_LISTS],
    }

    Region = 12 {
        name: Id,
        count: u64,
    }

    RegionPeak = 13 {
        region: Id,
        counter_set: Id,
        peak_bytes: u64,
    }

    /// A place that allocates in one counter set.
    Site = 14 {
        counter_set: Id,
        /// A [`Module`].
        library: Id,
        stack: Id,
        reclaimed_bytes: u64,
        largest: Largest,
        /// The sum of its blocks that were shared with another process, each time that one was.
        exported_bytes: u64,
        /// Its [`History`], if it has one.
        history: Id,
    }

    /// A part of a model, such as a `torch.nn.Module`.
    ModelPart = 15 {
        path: Id,
        class: Id,
    }

    /// The tail has two sides of [`INTERVALS`] values of [`CategoryInterval`].
    CategoryTimeline = 16 {
        /// A packed [`Span`].
        span: u64,
    }

    /// The tail has the [`Progress`] at the end of each of [`STRETCHES`] stretches of the run, in no order.
    Stretches = 20 {
        counter_set: Id,
    }

    /// The tail has what a [`Site`] [`Held`] in each of its counter set's [`Stretches`].
    History = 21 {
        site: Id,
    }

    /// How far a run has come.
    Progress {
        /// In this counter set. In a table of stretches it is written last, and is 0 in a free slot.
        allocs: u64,
        /// In the whole process, as far as its counter sets have reported them.
        frees: u64,
        steps: u64,
        passes: u64,
        at_ns: u64,
    }

    Held {
        least_bytes: u64,
        most_bytes: u64,
        /// These two are of the stretch's end.
        last_bytes: u64,
        last_blocks: u64,
    }

    /// What a pool has made segments for. All are 0 if that is unknown.
    PoolUse {
        streams: u64,
        graph_pools: u64,
        /// Those of them that the program gave to a capture.
        shared_graph_pools: u64,
        expandable: u64,
    }

    /// Where a pool's free bytes lay when a request failed. It has no segments if that is unknown.
    PoolMap {
        segments: u64,
        largest_gap_bytes: u64,
        other_streams_bytes: u64,
        private_pools_bytes: u64,
    }

    /// A [`Site`] and a size.
    SiteBytes {
        word: u64,
    }

    /// A counter set at the instant when it was highest in one interval.
    CategoryInterval {
        total_bytes: u64,
        /// The number of the newest [`Event`] by then.
        event: u64,
        bytes: [u64; CATEGORIES],
    }

    /// A site's largest block whose shape is known.
    Largest {
        /// It is written last, and is 0 while the rest is being written.
        bytes: u64,
        /// A [`Text`].
        dtype: Id,
        dimensions: u64,
        shape: [u64; MAX_DIMENSIONS],
    }

    /// A [`ModelPart`] and a category, each of which may be absent.
    Label {
        word: u64,
    }

    /// A step and its phase, each of which may be absent.
    Moment {
        word: u64,
    }

    Counts {
        live_bytes: u64,
        peak_bytes: u64,
        peak_at_ns: u64,
        allocs: u64,
        frees: u64,
    }

    /// A counter set's peak only rises, so its size serves as its number. A site saves its live bytes the first time that
    /// it changes after a new peak; one that has not changed since still holds what it held then.
    SiteCounts {
        live_bytes: u64,
        saved_bytes: u64,
        saved_for_peak: u64,
        allocs: u64,
        live_blocks: u64,
    }

    /// The new values of all that one change touches. It is published before the rows are written, so a reader can
    /// redo what a writer left half done.
    Event {
        /// A [`ThreadRow`] in the low half and a [`SiteRow`] in the high one. For a block that changes its label, both
        /// are site rows, and `thread` holds the [`SiteCounts`] of the low one.
        rows: u64,
        totals: Counts,
        last_alloc_ns: u64,
        thread: Counts,
        site: SiteCounts,
    }

    /// The memory beneath a layer at one instant.
    ParentUsage {
        /// The peak from which on this holds, or 0 while it is being written.
        from_peak: u64,
        /// The framework's own figure for its pool, or [`UNKNOWN`].
        pool_bytes: u64,
        total_bytes: u64,
        /// Beyond `total_bytes`.
        kept: Kept,
        /// By [`Module`], the largest first.
        libraries: [Share; 14],
    }

    /// What stream-ordered pools hold beyond their blocks. A synchronisation can release the part that is above their
    /// thresholds, and no event tells when.
    Kept {
        least_bytes: u64,
        most_bytes: u64,
    }

    Share {
        owner: Id,
        bytes: u64,
    }
}

pub const UNKNOWN: u64 = u64::MAX;
pub const NOTED: Id = Id(1);

impl SiteCounts {
    pub fn at_peak(&self, peak_bytes: u64) -> u64 {
        if self.saved_for_peak == peak_bytes { self.saved_bytes } else { self.live_bytes }
    }
}

/// What a [`Failure`] lists by site.
#[derive(Clone, Copy)]
pub enum SiteList {
    /// All that was in use.
    Holders,
    /// The part of it that was already live at the failure before.
    FromEarlier,
    /// The pool's segments that were mostly free, and the blocks that kept them.
    Pinned,
    Pinning,
    /// The free bytes of private pools, by the site of the parent's layer that made their segments.
    Private,
}

impl SiteBytes {
    const SITE_BITS: u32 = (MAX_SEGMENT_BYTES / 8 / LINE_WORDS).ilog2();

    pub fn new(site: Id, bytes: u64) -> Self {
        Self { word: bytes.min(u64::MAX >> Self::SITE_BITS) << Self::SITE_BITS | site.0 }
    }

    pub fn site(self) -> Id {
        Id(self.word & ((1 << Self::SITE_BITS) - 1))
    }

    pub fn bytes(self) -> u64 {
        self.word >> Self::SITE_BITS
    }
}

impl Label {
    pub const NONE: Self = Self { word: 0 };

    #[inline]
    pub fn new(part: Id, category: Option<Category>) -> Self {
        Self { word: part.0 << 8 | category.map_or(0, |category| category as u64 + 1) }
    }

    #[inline]
    pub fn part(self) -> Id {
        Id(self.word >> 8)
    }

    #[inline]
    pub fn category(self) -> Option<Category> {
        Category::ALL.get(usize::from(self.word as u8).checked_sub(1)?).copied()
    }
}

impl Moment {
    #[inline]
    pub fn new(steps_ended: u64, phase: Option<Phase>) -> Self {
        Self { word: steps_ended << 8 | phase.map_or(0, |phase| phase as u64 + 1) }
    }

    /// The first is 1.
    pub fn step(self) -> u64 {
        (self.word >> 8) + 1
    }

    pub fn phase(self) -> Option<Phase> {
        Phase::ALL.get(usize::from(self.word as u8).checked_sub(1)?).copied()
    }
}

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

/// The written part of a timeline, which starts with the segment.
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
    /// The segment could not grow.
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
}

impl Note {
    pub const ALL: [Self; 9] = [
        Self::NoRoom,
        Self::Missed,
        Self::UnknownFunction,
        Self::UnseenFree,
        Self::TooManyThreads,
        Self::TooManySites,
        Self::UnknownPython,
        Self::NoFrameworkStats,
        Self::UnknownFramework,
    ];
}

/// The file in which a job's processes add up their bytes on one device.
pub mod tally {
    pub const PEAK_BYTES: usize = 0;
    pub const PEAK_AT_NS: usize = 1;
    pub const SLOTS_USED: usize = 2;
    /// From here on, pairs of words: a segment's token, and its live bytes.
    pub const SLOTS: usize = 8;
    pub const WORDS: usize = 4096;
}
