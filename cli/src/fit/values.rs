//! Finds the try that decides a card's answer.
//!
//! Short tries find the largest value with which the job starts. The whole job is then tried with that, and with smaller
//! ones if it does not fit.

use anyhow::Result;
use gpualloc_report::findings::OutOfMemory;

use super::no_answer::NoAnswer;
use super::question::Length;
use super::search::{OpenEnd, Sample, Search};
use super::tries::{Judged, Tries};
use super::{Range, peaks, verdict};

/// How much larger each value is that is tried in case a larger one needs less.
const RISE: u64 = 4;

pub struct Decision {
    /// The largest try that fitted, or else the smallest that did not.
    pub best: Judged,
    pub open_end: Option<OpenEnd>,
    /// Memory falls as the value rises, and `best` is the smallest that fitted.
    pub is_smallest: bool,
}

type Answered<T> = Result<Result<T, NoAnswer>>;

/// Gives up where there is no answer.
macro_rules! answered {
    ($outcome:expr) => {
        match $outcome? {
            Ok(value) => value,
            Err(no_answer) => return Ok(Err(no_answer)),
        }
    };
}

/// `samples` carries what was learnt on one card to the next.
pub fn decide(tries: &mut Tries, samples: &mut Vec<Sample>) -> Answered<Decision> {
    let (range, length) = (tries.question.range, tries.question.length());
    let only = |best| Decision { best, open_end: None, is_smallest: false };
    if !tries.question.command.has_value() {
        return Ok(tries.run(range.low, length)?.map(only));
    }
    let mut search = Search::new(range, tries.room_bytes(), samples.clone());
    let first = if length == Length::WholeJob { Length::Start } else { length };
    let mut best = answered!(largest(tries, &mut search, first, None));
    samples.extend(search.samples());
    if !best.verdict.fits() {
        let smallest = smallest(tries, &best, length)?;
        return Ok(Ok(smallest.map_or_else(|| only(best), |best| Decision { is_smallest: true, ..only(best) })));
    }
    if length == Length::WholeJob && !verdict::is_complete(&best.outcome) {
        best = answered!(tries.run(best.value, length));
    }
    if best.verdict.fits() {
        return Ok(Ok(Decision { open_end: search.open_end(), ..only(best) }));
    }
    let mut search = Search::new(Range { high: best.value, ..range }, tries.room_bytes(), Vec::new());
    search.record_miss(best.value, 0);
    Ok(largest(tries, &mut search, length, Some(best))?.map(only))
}

fn largest(tries: &mut Tries, search: &mut Search, length: Length, mut best: Option<Judged>) -> Answered<Judged> {
    while let Some(value) = search.next() {
        let tried = answered!(tries.run(value, length));
        let report = &tried.outcome.report;
        if tried.verdict.fits() {
            search.record_fit(value, peaks::sample(value, report, &tries.shape.card, tries.room_bytes()));
        } else {
            search.record_miss(value, peaks::shortfall_bytes(report).unwrap_or(0));
        }
        // Each try lies between the largest that has fitted and the smallest that has not.
        if tried.verdict.fits() || best.as_ref().is_none_or(|best| !best.verdict.fits()) {
            best = Some(tried);
        }
    }
    Ok(Ok(best.expect("a range has a value")))
}

/// For a value that lowers memory as it rises, as the steps of an accumulation do. `lowest` did not fit. Larger values
/// are tried for as long as the request that fails gets smaller.
fn smallest(tries: &mut Tries, lowest: &Judged, length: Length) -> Result<Option<Judged>> {
    let requested = |tried: &Judged| OutOfMemory::of(&tried.outcome.report).map(|found| found.failure.requested_bytes);
    let (high, mut missed, mut bytes) = (tries.question.range.high, lowest.value, requested(lowest));
    let mut best = loop {
        if missed == high || bytes.is_none() {
            return Ok(None);
        }
        match tries.run((missed.max(1) * RISE).min(high), length)? {
            Ok(tried) if tried.verdict.fits() => break tried,
            Ok(tried) if requested(&tried) < bytes => (missed, bytes) = (tried.value, requested(&tried)),
            _ => return Ok(None),
        }
    };
    while best.value - missed > 1 {
        let value = missed.midpoint(best.value);
        // A value that the program refuses, such as one that does not divide its batch, does not fit either.
        match tries.run(value, length)?.ok().filter(|tried| tried.verdict.fits()) {
            Some(tried) => best = tried,
            None => missed = value,
        }
    }
    Ok(Some(best))
}
