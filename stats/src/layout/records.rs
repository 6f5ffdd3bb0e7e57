//! The kinds of record.

use bytemuck::{Pod, Zeroable};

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
        /// One more than the node's number where `rank` counts only within that node, or else 0.
        node: u64,
        /// A [`Text`] of arguments, each ended by a zero byte.
        command: Id,
        started_ns: u64,
        /// These three are written by a process that exits normally.
        ended_ns: u64,
        rss_bytes: u64,
        peak_rss_bytes: u64,
        /// How many training steps have ended.
        steps: u64,
        /// When some of them ended, in no order. It is in halves because a longer array has no `Default`.
        step_ends: [[StepEnd; 32]; 2],
        /// How often the program has begun to run its modules again.
        passes: u64,
        /// A [`Text`] of the frameworks' variables that are set, as `NAME=value`, each ended by a zero byte.
        settings: Id,
        /// The framework's layout has been checked, so categories are more than guesses.
        categories_exact: u64,
        /// gpualloc changes it to ask for a search for keepers. It is the only word that the process does not write.
        keepers_asked: u64,
        /// The paths, each a [`Text`], of the copies of weights that the program has been seen to use.
        used_copies: [Id; 16],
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
        /// Its place in [`Layer::ALL`], which the name of a program's own pool does not tell.
        layer_number: u64,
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
        /// Only in the driver's layer: what the built-in pools had in use at its peak, by category.
        pools_at_peak: [u64; CATEGORIES],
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

    /// The tail has one word a frame, innermost first: a [`Code`] and a line, or a [`Library`] and an offset.
    Stack = 8 {
        frames: u64,
        /// The stack with which it goes on outward, if any.
        outer: Id,
        /// Whether a backward pass has run a node that was made here: in `train()`, and in `eval()`.
        run_backward: [u64; 2],
    }

    Code = 9 {
        function: Id,
        file: Id,
    }

    Library = 10 {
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
        request: Shaped,
        /// The largest input of the model's pass, and the largest of its earlier passes that fitted.
        input: Shaped,
        fitted_input: Shaped,
        /// By [`SiteList`].
        lengths: [u64; SITE_LISTS],
    }

    /// A slot that later searches for keepers take over. The tail has each [`Keeper`], and then each [`KeeperShare`].
    Search = 17 {
        /// As in a [`Failure`].
        revision: u64,
        counter_set: Id,
        occasion: u64,
        /// The number of its failure, or 0.
        failure: u64,
        at_ns: u64,
        took_ns: u64,
        steps: u64,
        objects: u64,
        cut_short: u64,
        has_optimizer: u64,
        has_trainable_input: u64,
        keepers: u64,
        shares: u64,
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
        /// A [`Library`].
        library: Id,
        stack: Id,
        reclaimed_bytes: u64,
        largest: Shaped,
        /// The sum of its blocks that were shared with another process, each time that one was.
        exported_bytes: u64,
        /// Its [`History`], if it has one.
        history: Id,
    }

    /// A `torch.nn.Module`.
    Module = 15 {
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
        /// The [`History`] of the sum of the sites that have none of their own.
        other_sites: Id,
    }

    /// The tail has what a [`Site`] [`Held`] in each of its counter set's [`Stretches`].
    History = 21 {
        site: Id,
    }
}
