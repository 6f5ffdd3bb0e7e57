//! What a report means, in sentences. The summary and the page lay out the same ones.

mod advice;
mod balance;
mod cache;
mod explanation;
mod exported;
mod failure;
mod finding;
mod growth;
mod host_memory;
pub mod keepers;
mod leaks;
mod peak;
mod pinned;
mod pool_pins;
mod ranks;
mod settings;
mod torch_options;
mod vocabulary;
mod warnings;
mod waste;

pub use advice::advice;
pub use balance::{balance, breakdown_terms, shared_devices};
pub use failure::OutOfMemory;
pub use finding::{Evidence, Finding};
pub use growth::{describe as describe_growth, describe_possible as describe_possible_growth};
pub use host_memory::host_memory;
pub use leaks::{leaks, left_in_opaque_pools, tensors_held_at_exit};
pub use pool_pins::lines_that_pin;
pub use warnings::warnings;

use crate::format::{Cause, Report};

/// What is wrong with a run, and then what could be better, the most bytes first. A fatal failure's cause is not among
/// them, since it goes with that failure: see [`OutOfMemory::explanation`].
pub fn findings(report: &Report) -> Vec<Finding> {
    let fatal = OutOfMemory::of(report).filter(|failure| !failure.survived);
    let is_blamed = |cause: Cause| fatal.as_ref().is_some_and(|fatal| fatal.failure.cause == Some(cause.into()));
    let growth = growth::growth(report).filter(|_| !is_blamed(Cause::Growth));
    let off_device = ranks::off_device(report).filter(|_| !is_blamed(Cause::OwnJob));
    // A peak that a failure cut short, or that growth made, says little about what a step needs.
    let grown_bytes = growth.as_ref().map_or(0, |finding| finding.bytes);
    let fullest = report.usages_by_need().into_iter().next();
    // A server fills its share of the card whatever is saved, and the remedies are for training.
    let fullest = fullest.filter(|joined| !joined.usage.is_server());
    let sound = fullest.filter(|joined| fatal.is_none() && grown_bytes <= joined.need_bytes() / 4);
    let mut savings: Vec<Finding> =
        sound.into_iter().flat_map(|joined| peak::dominant(joined).into_iter().chain(cache::cache(joined))).collect();
    savings.extend(exported::exported(report).into_iter().chain(pinned::rounding(report)));
    savings.sort_by_key(|finding| std::cmp::Reverse(finding.bytes));
    let possible = growth::in_few_rounds(report).filter(|_| growth.is_none() && fatal.is_none());
    let waste = fullest.filter(|_| fatal.is_none()).map(waste::waste).unwrap_or_default();
    growth.into_iter().chain(waste).chain(possible).chain(off_device).chain(savings).collect()
}
