//! Chooses the values to try. Peaks only suggest where to look: the answer is a value that fitted, where the value
//! after it did not.

use serde::{Deserialize, Serialize};

use super::Range;
use super::trend::{Miss, SPREAD, Sample, Span, Trend};

/// From this many tries on, every other one ignores the peaks, which bounds the search however they mislead.
const TRUSTED_TRIES: usize = 8;
/// A small value's peak is often in the optimizer's step, and hardly moves. So no try is more than this many times the
/// largest that has fitted, once there are two.
const LONGEST_LEAP: u64 = 8;
/// The second value, as a multiple of the first. It is known in advance, so both can be tried at once.
const FIRST_LEAP: u64 = 4;
/// A value that still moves no peak at this many times the lowest is taken to have nothing to do with memory.
const FLAT_LIMIT: u64 = 4096;

/// Why a search ended with no value that is too large.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OpenEnd {
    TopOfRange,
    NoEffect,
}

#[derive(Clone)]
pub struct Search {
    range: Range,
    room_bytes: u64,
    /// In rising order of value.
    samples: Vec<Sample>,
    /// Each value, and whether it fitted.
    tries: Vec<(u64, bool)>,
    /// Of the smallest try that did not fit.
    miss: Miss,
    /// The value that was to follow the last try, whose result was not known then.
    foreseen: Option<u64>,
    /// Where the program itself expects the answer.
    advice: Option<u64>,
}

impl Search {
    pub fn new(range: Range, room_bytes: u64) -> Self {
        let (samples, tries) = (Vec::new(), Vec::new());
        Self { range, room_bytes, samples, tries, miss: Miss::default(), foreseen: None, advice: None }
    }

    pub fn record_fit(&mut self, value: u64, sample: Option<Sample>) {
        self.foreseen = self.expecting(value).next();
        self.add_fit(value, sample);
    }

    fn add_fit(&mut self, value: u64, sample: Option<Sample>) {
        self.tries.push((value, true));
        self.samples.retain(|earlier| earlier.value < value);
        self.samples.extend(sample);
    }

    /// For stricter tries, with which `value` has not fitted. The samples still suggest where to look.
    pub fn start_again_below(&mut self, value: u64) {
        (self.tries, self.miss, self.foreseen) = (vec![(value, false)], Miss::default(), None);
    }

    /// `highest` is the most that the program takes, whatever memory it has.
    pub fn advise(&mut self, likely: Option<u64>, highest: Option<u64>) {
        self.advice = likely.or(self.advice);
        self.range.high = highest.map_or(self.range.high, |highest| highest.clamp(self.range.low, self.range.high));
    }

    pub fn ends_if_fitting(&self, value: u64) -> bool {
        value == self.range.high || self.smallest_failing() == Some(value + 1)
    }

    pub fn record_miss(&mut self, value: u64, miss: Miss) {
        self.foreseen = self.expecting(value).next();
        self.tries.push((value, false));
        self.miss = miss;
    }

    /// The search as it will stand if the try of `value` goes as predicted.
    pub fn expecting(&self, value: u64) -> Self {
        let mut after = Self { foreseen: None, ..self.clone() };
        let predicted = Trend::of(&self.samples).map(|trend| trend.at(value));
        if self.smallest_failing().is_none() && predicted.is_none_or(|sample| sample.taken_bytes < self.room_bytes) {
            after.add_fit(value, predicted);
        } else {
            after.tries.push((value, false));
            after.miss.shortfall_bytes = 0;
        }
        after
    }

    pub fn largest_fitting(&self) -> Option<u64> {
        self.tries.iter().filter(|(_, fits)| *fits).map(|&(value, _)| value).max()
    }

    fn smallest_failing(&self) -> Option<u64> {
        self.tries.iter().filter(|(_, fits)| !fits).map(|&(value, _)| value).min()
    }

    pub fn open_end(&self) -> Option<OpenEnd> {
        let largest = self.largest_fitting().filter(|_| self.smallest_failing().is_none())?;
        let is_far = self.advice.is_none() && !self.range.is_bounded() && largest >= self.range.low.max(1) * FLAT_LIMIT;
        let is_flat = Trend::of(&self.samples).is_some_and(|trend| trend.is_flat());
        (largest >= self.range.high).then_some(OpenEnd::TopOfRange).or((is_far && is_flat).then_some(OpenEnd::NoEffect))
    }

    /// None when the answer is known.
    pub fn next(&self) -> Option<u64> {
        let first = self.largest_fitting().map_or(self.range.low, |value| value + 1);
        let last = self.smallest_failing().map_or(Some(self.range.high), |value| value.checked_sub(1))?;
        if first > last || self.open_end().is_some() {
            return None;
        }
        let is_trusted = self.tries.len() < TRUSTED_TRIES || self.tries.len() % 2 == 1;
        let guess = if is_trusted { self.advice.map(Guess::exactly).or_else(|| self.guess(first, last)) } else { None };
        let Guess { value, leeway } = guess.unwrap_or_else(|| Guess::exactly(self.blind_guess(first, last)));
        // Its try may be under way. Whether it is makes no difference here, so the answer is the same on any host.
        let foreseen = self.foreseen.filter(|it| (first..=last).contains(it) && it.abs_diff(value) <= leeway);
        Some(foreseen.unwrap_or(value.clamp(first, last)))
    }

    fn blind_guess(&self, first: u64, last: u64) -> u64 {
        match (self.smallest_failing(), self.largest_fitting()) {
            (None, None) => first,
            (None, Some(value)) if self.tries.len() == 1 => value.max(1) * FIRST_LEAP,
            (None, Some(value)) => value * 2,
            (Some(_), _) if last > first * 8 => (first.max(1) * last).isqrt(),
            // Of two values that are left, the larger goes first, so that each try can be the whole job.
            (Some(_), _) => (first + last).div_ceil(2),
        }
    }

    fn guess(&self, first: u64, last: u64) -> Option<Guess> {
        let (has_failed, fitted) = (self.smallest_failing().is_some(), first.saturating_sub(1));
        let Some(trend) = Trend::of(&self.samples) else {
            // This would fill the card if all memory grew with the value, so it most likely fits.
            let only = self.samples.last().filter(|_| !has_failed)?;
            let filling = (only.value as f64 * self.room_bytes as f64 / only.taken_bytes.max(1) as f64) as u64;
            return (filling > self.blind_guess(first, last) * FIRST_LEAP).then(|| Guess::exactly(filling));
        };
        let farthest = if has_failed { last } else { fitted.max(1) * LONGEST_LEAP };
        if trend.is_flat() {
            return (!has_failed).then(|| Guess::exactly(farthest));
        }
        // Between values this close, the cache's rounding decides and not the trend.
        if has_failed && ((last - first) as f64) < last as f64 * SPREAD {
            return None;
        }
        let highest = last.min((last + 1).saturating_sub(trend.too_many(self.miss)));
        let still_open = |span: Span| Span { from: span.from.max(fitted), to: span.to.min(highest) };
        let spans: Vec<Span> = trend.spans(self.room_bytes, self.miss).map(still_open).collect();
        if let Some(&Span { from, to }) = spans.iter().find(|span| span.from <= span.to) {
            // With the value above the answer tried first, the answer's own try can be the whole job.
            let value = (from + to).div_ceil(2).max(from + 1);
            return Some(if value > farthest {
                Guess::exactly(farthest)
            } else {
                Guess { value, leeway: (to - from) / 4 }
            });
        }
        // The estimate from the samples was too high. That is most often by a little, so the steps back start small.
        let misses = self.tries.iter().rev().take_while(|(_, fits)| !fits).count() as u32;
        let back = (last / 64).max(1).saturating_mul(3_u64.saturating_pow(misses.saturating_sub(1))) - 1;
        let is_near = self.largest_fitting().is_none() || last < first * 2 || !has_failed;
        let most = spans.last()?.to;
        is_near.then(|| Guess::exactly(most.min(last.saturating_sub(back).max(first.midpoint(last)))))
    }
}

struct Guess {
    value: u64,
    /// A value that differs by this much is as good.
    leeway: u64,
}

impl Guess {
    fn exactly(value: u64) -> Self {
        Self { value, leeway: 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: f64 = (1_u64 << 30) as f64;

    /// Searches a program that needs `needed_gib(value)`. Its cache adds a tenth if it can, and `waste` if it cannot.
    fn search(range: Range, room_gib: f64, waste: f64, needed_gib: impl Fn(f64) -> f64) -> Search {
        let mut search = Search::new(range, (room_gib * GIB) as u64);
        let fits = |value: u64| needed_gib(value as f64) * (1.0 + waste) <= room_gib;
        while let Some(value) = search.next() {
            assert!((range.low..=range.high).contains(&value) && search.tries.iter().all(|tried| tried.0 != value));
            let needed = needed_gib(value as f64);
            let [needed_bytes, taken_bytes] = [needed, room_gib.min(needed * 1.1)].map(|gib| (gib * GIB) as u64);
            // It fails in a request for at most an eighth of its memory.
            let shortfall_gib = (needed * (1.0 + waste) - room_gib).min(room_gib / 8.0);
            if fits(value) {
                search.record_fit(value, Some(Sample { value, needed_bytes, taken_bytes }));
            } else {
                let stranded_bytes = Some((room_gib * waste / (1.0 + waste) * GIB) as u64);
                search.record_miss(value, Miss { shortfall_bytes: (shortfall_gib * GIB) as u64, stranded_bytes });
            }
        }
        match (search.largest_fitting(), search.open_end()) {
            (None, _) => assert!(!fits(range.low)),
            (Some(largest), None) => assert_eq!(search.smallest_failing(), Some(largest + 1)),
            (Some(_), Some(_)) => {}
        }
        search
    }

    #[test]
    fn a_batch_size_below_a_hundred_takes_at_most_eight_tries() {
        for waste in [0.0, 0.03, 0.06, 0.09, 0.12, 0.2] {
            let needed_gib = |batch: f64| (1.4 + 0.8 * batch).max(2.4);
            for room_gib in [22.0, 79.0] {
                let done = search(Range::default(), room_gib, waste, needed_gib);
                assert!(done.tries.len() <= 8, "{:?}", done.tries);
            }
        }
    }

    #[test]
    fn any_rising_need_gets_the_exact_answer_in_a_bounded_number_of_tries() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let (fixed, floor, waste) = (random.f64() * 20.0, random.f64() * 20.0, random.f64() * 0.3);
            let (slope, power) = (10_f64.powf(random.f64() * -3.0), [0.7, 1.0, 1.0, 2.0][random.usize(..4)]);
            let low = random.u64(..5);
            let range = Range { low, high: if random.bool() { low + random.u64(..500) } else { 1 << 24 } };
            let done = search(range, 24.0, waste, |value| (fixed + slope * value.powf(power)).max(floor));
            assert!(done.tries.len() <= 60, "{:?}", done.tries);
            assert!(done.open_end().is_none() || done.largest_fitting() == Some(range.high));
        }
    }

    #[test]
    fn a_search_that_goes_as_expected_asks_for_the_value_that_was_foreseen() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..300 {
            let (fixed, slope) = (random.u64(8 << 30..16 << 30), random.u64(1 << 20..1 << 30));
            let mut search = Search::new(Range::default(), 24 << 30);
            while let Some(value) = search.next() {
                let (expected, bytes) = (search.expecting(value), fixed + slope * value);
                if bytes <= 24 << 30 {
                    search.record_fit(value, Some(Sample { value, needed_bytes: bytes, taken_bytes: bytes }));
                } else {
                    search.record_miss(value, Miss::default());
                }
                // It takes two tries to predict a third.
                let is_as_expected = search.tries.len() > 2 && expected.tries == search.tries;
                assert!(!is_as_expected || expected.next() == search.next(), "{:?}", search.tries);
            }
        }
    }

    #[test]
    fn the_last_two_values_are_tried_together_and_either_can_end_the_search() {
        let mut search = Search::new(Range::default(), 24 << 30);
        search.record_fit(62, None);
        search.record_miss(65, Miss::default());
        let after = search.expecting(64);
        assert_eq!((search.next(), after.next()), (Some(64), Some(63)));
        assert!(search.ends_if_fitting(64) && after.ends_if_fitting(63));
    }

    #[test]
    fn a_value_that_moves_no_peak_ends_the_search_soon() {
        let done = search(Range::default(), 24.0, 0.0, |_| 3.0);
        assert_eq!((done.open_end(), done.tries.len()), (Some(OpenEnd::NoEffect), 6), "{:?}", done.tries);
    }
}
