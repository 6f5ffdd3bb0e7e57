//! Keeps the highest value of each interval in a fixed room, by merging neighbours as the run grows.

use core::marker::PhantomData;

use bytemuck::Pod;

use super::mapping::Mapping;
use super::stats_file::StatsFile;
use crate::layout::{INTERVALS, Span, words};

/// What is kept of each interval.
pub trait Value: Pod {
    fn bytes(&self) -> u64;
}

impl Value for u64 {
    fn bytes(&self) -> u64 {
        *self
    }
}

pub struct Timeline<V> {
    mapping: Mapping,
    /// The words at which its span and its two sides are.
    span_at: usize,
    sides_at: usize,
    started_ns: u64,
    span: Span,
    /// When the last written interval ends, and its bytes.
    until_ns: u64,
    highest: u64,
    value: PhantomData<V>,
}

impl<V: Value> Timeline<V> {
    pub fn new(stats: &StatsFile, span_at: usize, sides_at: usize) -> Self {
        let (mapping, started_ns, span) = (stats.mapping, stats.started_ns, Span::default());
        Self { mapping, span_at, sides_at, started_ns, span, until_ns: 0, highest: 0, value: PhantomData }
    }

    /// `carried` is what has been live since the last event.
    #[inline(always)]
    pub fn advance(&mut self, now_ns: u64, carried: &V) {
        if now_ns >= self.until_ns {
            self.add_intervals(now_ns.saturating_sub(self.started_ns), *carried);
        }
    }

    /// Call it after [`advance`](Self::advance).
    #[inline(always)]
    pub fn raise(&mut self, value: &V) {
        if value.bytes() > self.highest {
            self.highest = value.bytes();
            self.mapping.store(self.word(self.span.side, self.span.intervals - 1), *value);
        }
    }

    /// The word at which each written interval starts.
    pub fn newest_first(&self) -> impl Iterator<Item = usize> {
        (0..self.span.intervals).rev().map(|index| self.word(self.span.side, index))
    }

    #[cold]
    fn add_intervals(&mut self, elapsed_ns: u64, carried: V) {
        while elapsed_ns >> Span::shift(self.span.merges) >= INTERVALS as u64 {
            self.merge(carried);
        }
        let shift = Span::shift(self.span.merges);
        let current = (elapsed_ns >> shift) as usize;
        for index in self.span.intervals..=current {
            self.mapping.store(self.word(self.span.side, index), carried);
        }
        self.span.intervals = current + 1;
        self.highest = self.mapping.load::<V>(self.word(self.span.side, current)).bytes();
        self.until_ns = self.started_ns.saturating_add((current as u64 + 1) << shift);
        self.mapping.store(self.span_at, self.span.pack());
    }

    fn merge(&mut self, carried: V) {
        let old = self.span;
        let value = |index| if index < old.intervals { self.mapping.load(self.word(old.side, index)) } else { carried };
        let new = Span { side: old.side ^ 1, merges: old.merges + 1, intervals: old.intervals.div_ceil(2) };
        for index in 0..new.intervals {
            let [first, second]: [V; 2] = [value(2 * index), value(2 * index + 1)];
            self.mapping.store(self.word(new.side, index), if second.bytes() > first.bytes() { second } else { first });
        }
        self.span = new;
        self.mapping.store(self.span_at, self.span.pack());
    }

    fn word(&self, side: usize, index: usize) -> usize {
        self.sides_at + (side * INTERVALS + index) * words::<V>()
    }
}
