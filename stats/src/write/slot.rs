//! Writes a record with a tail, in room that the next such record can use again.

use super::stats_file::StatsFile;
use crate::layout::{Id, Record};

/// The word of the record's first field, which is 0 while the rest is being written.
const REVISION: usize = 1;

#[derive(Clone, Copy, Default)]
pub struct SlotWriter {
    pub record: Id,
    tail_words: usize,
}

impl SlotWriter {
    /// The record starts with a revision, which is new for each writing. `tail` is in pieces.
    pub fn write<R: Record + Default>(&mut self, stats: &StatsFile, record: R, tail: &[&[u64]]) -> Option<()> {
        let (earlier, needed) = (self.record, tail.iter().map(|piece| piece.len()).sum::<usize>());
        if earlier == Id::NONE || needed > self.tail_words {
            // Doubling keeps all of a slot's records together within twice the size of its last.
            let tail_words = needed.max(32).next_power_of_two();
            *self = Self { record: stats.append_with_tail(R::default(), tail_words)?, tail_words };
        }
        if earlier != Id::NONE {
            stats.set(earlier, REVISION, 0u64);
        }
        for (index, &word) in tail.iter().copied().flatten().enumerate() {
            stats.set(self.record, R::TAIL + index, word);
        }
        stats.rewrite(self.record, REVISION, record);
        Some(())
    }
}
