//! When tries may run at the same time, and when one of them may have suffered from that.

use std::thread;

use super::outcome::{Ending, Outcome};
use super::question::Question;
use super::verdict::{self, Reason, Verdict};
use crate::protect::Protection;

/// Each holds a whole program in the host's memory.
const MOST_AT_ONCE: usize = 4;
/// Each has a layer of its own, so a program that fetches or writes this much would do so once for each.
const MOST_WRITTEN_BYTES: u64 = 1 << 30;

fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

pub fn most_at_once(question: &Question, protection: &Protection) -> usize {
    let may_overlap = protection.has_own_layer() && question.cards.iter().all(|shape| shape.count() == 1);
    // One more than the cores keeps them busy, and lets three cards end together on two.
    if may_overlap && cores() > 1 { MOST_AT_ONCE.min(cores() + 1) } else { 1 }
}

pub fn cores_for_each(at_once: usize) -> usize {
    (cores() / at_once).max(1)
}

/// Tells whether too much has been written since now.
pub fn watch_disk(protection: &Protection) -> impl Fn() -> bool {
    let free_bytes = protection.free_bytes();
    move || free_bytes.saturating_sub(protection.free_bytes()) > MOST_WRITTEN_BYTES
}

/// Whether a try's result may be due to another program, which takes the host's memory and perhaps a port.
pub fn may_be_disturbed(outcome: &Outcome, verdict: Result<Verdict, Reason>) -> bool {
    match verdict {
        Err(reason) => reason != Reason::TimedOut,
        Ok(Verdict::TooLargeForHost) => true,
        Ok(found) => found.fits() && (matches!(outcome.ending, Ending::ForTheHost(_)) || verdict::has_failed(outcome)),
    }
}
