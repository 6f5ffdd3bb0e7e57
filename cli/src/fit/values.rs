//! Finds the try that decides a card's answer.
//!
//! Short tries find the largest value with which the job starts. The whole job is then tried with that, and with smaller
//! ones if it does not fit.

use anyhow::Result;
use gpualloc_report::findings::OutOfMemory;
use serde::{Deserialize, Serialize};

use super::no_answer::NoAnswer;
use super::question::{Length, START_STEPS};
use super::search::{OpenEnd, Search};
use super::trial::Order;
use super::tries::{Judged, Tries};
use super::{peaks, verdict};

/// How much larger each value is that is tried in case a larger one needs less.
const RISE: u64 = 4;

#[derive(Serialize, Deserialize)]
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

pub fn decide(tries: &mut Tries) -> Answered<Decision> {
    let (range, length) = (tries.setup().question.range, tries.setup().question.length());
    let only = |best| Decision { best, open_end: None, is_smallest: false };
    if !tries.setup().question.command.has_value() {
        return Ok(tries.run(range.low, length)?.map(only));
    }
    let mut search = Search::new(range, tries.setup().room_bytes());
    let first = if length == Length::WholeJob { Length::Start } else { length };
    let mut best = answered!(largest(tries, &mut search, first, None));
    if !best.verdict.fits() && !has_started_whole(&best) {
        let smallest = smallest(tries, &best, length)?;
        return Ok(Ok(smallest.map_or_else(|| only(best), |best| Decision { is_smallest: true, ..only(best) })));
    }
    if best.length == Length::Start && !verdict::is_complete(&best.outcome) {
        best = answered!(tries.run(best.value, length));
    }
    if best.verdict.fits() {
        return Ok(Ok(Decision { open_end: search.open_end(), ..only(best) }));
    }
    search.start_again_below(best.value);
    Ok(largest(tries, &mut search, length, Some(best))?.map(only))
}

fn has_started_whole(tried: &Judged) -> bool {
    tried.length == Length::WholeJob && tried.outcome.seen.steps >= START_STEPS
}

fn order(search: &Search, value: u64, length: Length) -> Order {
    // If it starts, the whole job is next, so the two are one try.
    let is_last = length == Length::Start && search.ends_if_fitting(value);
    Order { value, length: if is_last { Length::WholeJob } else { length } }
}

fn expected_after(search: &Search, current: Order, length: Length) -> Option<Order> {
    let after = search.expecting(current.value);
    let whole = after.largest_fitting().map(|value| Order { value, length: Length::WholeJob });
    let next = after.next().map(|value| order(&after, value, length));
    next.or(whole.filter(|_| length == Length::Start)).filter(|&next| next != current)
}

fn largest(tries: &mut Tries, search: &mut Search, length: Length, mut best: Option<Judged>) -> Answered<Judged> {
    while let Some(value) = search.next() {
        let order = order(search, value, length);
        let tried = answered!(tries.run_before(order, expected_after(search, order, length)));
        if order.length != length && has_started_whole(&tried) {
            search.record_fit(value, None);
            return Ok(Ok(tried));
        }
        let report = &tried.outcome.report;
        if tried.verdict.fits() {
            search
                .record_fit(value, peaks::sample(value, report, &tries.setup().shape.card, tries.setup().room_bytes()));
        } else {
            search.record_miss(value, peaks::miss(report).unwrap_or_default());
        }
        // An engine fills its share whatever the context, so its peaks say nothing. It knows the answer nearly itself.
        let engine = &tried.outcome.engine;
        if engine.context == Some(value) {
            search.advise(engine.likely_context, engine.longest_context);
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
    let (high, mut missed, mut bytes) = (tries.setup().question.range.high, lowest.value, requested(lowest));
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
