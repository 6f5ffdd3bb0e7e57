//! Keeps the highest value of each interval in a fixed room, by merging neighbours as the run grows.

use super::mapping::Mapping;
use super::segment::Segment;
use crate::field;
use crate::layout::book::{self, INTERVALS};
use crate::layout::{Id, Span};

pub struct Timeline {
    mapping: Mapping,
    book: Id,
    started_ns: u64,
    span: Span,
    /// When the last written interval ends, and its value.
    until_ns: u64,
    highest: u64,
}

impl Timeline {
    pub fn new(segment: &Segment, book: Id) -> Self {
        let (mapping, started_ns) = (segment.mapping, segment.started_ns);
        Self { mapping, book, started_ns, span: Span::default(), until_ns: 0, highest: 0 }
    }

    /// `before` is what has been live since the last call.
    #[inline(always)]
    pub fn record(&mut self, now_ns: u64, before: u64, highest: u64) {
        if now_ns >= self.until_ns {
            self.advance(now_ns.saturating_sub(self.started_ns), before);
        }
        if highest > self.highest {
            self.highest = highest;
            self.mapping.store(self.word(self.span.side, self.span.intervals - 1), highest);
        }
    }

    #[cold]
    fn advance(&mut self, elapsed_ns: u64, carried: u64) {
        while elapsed_ns >> Span::shift(self.span.merges) >= INTERVALS as u64 {
            self.merge(carried);
        }
        let shift = Span::shift(self.span.merges);
        let current = (elapsed_ns >> shift) as usize;
        for index in self.span.intervals..=current {
            self.mapping.store(self.word(self.span.side, index), carried);
        }
        self.span.intervals = current + 1;
        self.highest = self.mapping.load(self.word(self.span.side, current));
        self.until_ns = self.started_ns.saturating_add((current as u64 + 1) << shift);
        self.publish();
    }

    fn merge(&mut self, carried: u64) {
        let old = self.span;
        let value = |index| if index < old.intervals { self.mapping.load(self.word(old.side, index)) } else { carried };
        let new = Span { side: old.side ^ 1, merges: old.merges + 1, intervals: old.intervals.div_ceil(2) };
        for index in 0..new.intervals {
            self.mapping.store(self.word(new.side, index), u64::max(value(2 * index), value(2 * index + 1)));
        }
        self.span = new;
        self.publish();
    }

    fn publish(&self) {
        self.mapping.store(self.book.word() + field!(Book.span), self.span.pack());
    }

    fn word(&self, side: usize, index: usize) -> usize {
        self.book.word() + book::timeline(side) + index
    }
}
