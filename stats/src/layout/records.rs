//! The kinds of record.

use super::*;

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
        /// The live bytes of each layer on the device.
        layers: [u64; Layer::ALL.len()],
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
}
