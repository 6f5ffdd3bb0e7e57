//! Writes a failure with its lists, in a record that the next failure to take its slot can use again.

use super::segment::Segment;
use crate::field;
use crate::layout::{Failure, Id, Record, SITE_LISTS, SiteBytes};

#[derive(Clone, Copy, Default)]
pub struct FailureWriter {
    pub record: Id,
    tail_words: usize,
}

impl FailureWriter {
    /// `lists` is in the order of [`SiteList`](crate::layout::SiteList).
    pub fn write(&mut self, segment: &Segment, failure: Failure, lists: [&[SiteBytes]; SITE_LISTS]) -> Option<()> {
        let (earlier, needed) = (self.record, lists.iter().map(|list| list.len()).sum::<usize>());
        if earlier == Id::NONE || needed > self.tail_words {
            // Doubling keeps all of a slot's records together within twice the size of its last.
            let tail_words = needed.max(32).next_power_of_two();
            *self = Self { record: segment.append_with_tail(Failure::default(), tail_words)?, tail_words };
        }
        if earlier != Id::NONE {
            segment.set(earlier, field!(Failure.revision), 0u64);
        }
        for (index, &entry) in lists.into_iter().flatten().enumerate() {
            segment.set(self.record, Failure::TAIL + index, entry);
        }
        let lengths = lists.map(|list| list.len() as u64);
        segment.rewrite(self.record, field!(Failure.revision), Failure { lengths, ..failure });
        Some(())
    }
}
