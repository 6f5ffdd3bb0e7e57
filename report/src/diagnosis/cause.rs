//! Decides why a request failed.
//!
//! A suspect is memory that the program could have had: it is blamed if it is the largest, and the suspects together
//! would have made room. With none, the program needs more than there is.

use std::cmp::Reverse;

use super::siblings;
use crate::format::{Cause, Failure, Phase, Placed, total};
use crate::sorting::Sort;

/// PyTorch rounds what it asks of the driver up by as much as this.
const ROUNDING_BYTES: u64 = 20 << 20;
/// What a context, its kernels and the driver's own reserve can plausibly take.
pub const MOST_UNATTRIBUTED_BYTES: u64 = 2 << 30;

/// On a card that a job has filled by itself, any small cache or neighbour would cover the last request. To be a
/// suspect, it must hold more than this part of the memory.
const NOTABLE_PART: u64 = 20;
/// A program needs its libraries, so they must hold more.
const NOTABLE_PART_OF_LIBRARIES: u64 = 8;
/// A program that ran until its growth filled the card would have gone on without it, however small it is.
const NOTABLE_PART_OF_GROWTH: u64 = 100;
/// Nobody knows how much more a first forward pass would have asked for. A suspect with less than this part may be
/// all that it lacked, or not.
const DECISIVE_PART: u64 = 6;

impl Failure {
    /// What the process and others are known to have held of the card.
    pub(crate) fn known_bytes(&self) -> u64 {
        let parts = [self.cached_bytes, self.other_libraries_bytes, self.other_processes_bytes];
        total(parts.into_iter().flatten().chain([self.live_bytes]))
    }
}

#[derive(Clone, Copy)]
pub struct Suspect {
    pub cause: Cause,
    pub bytes: u64,
}

pub(super) fn decide(usages: &[Placed], placed: Placed, failure: &Failure) -> Cause {
    let (wanted, capacity_bytes) = (failure.requested_bytes, placed.capacity_bytes().unwrap_or(u64::MAX));
    let (cached, limited) = (failure.cached_bytes.unwrap_or(0), is_held_by_own_limit(placed, failure));
    let headroom = || Some(limit_bytes(placed, failure)?.saturating_sub(total([failure.live_bytes, cached])));
    let room = if limited { headroom() } else { free_bytes(placed, failure) }.unwrap_or(0);

    let suspects = suspects(usages, placed, failure);
    // The request of a block that keeps being replaced is part of its growth.
    let is_growth =
        failure.growth.iter().any(|line| line.stack == failure.stack) && wanted <= failure.live_bytes.saturating_mul(2);
    let cure = total(suspects.iter().map(|suspect| suspect.bytes).chain([room]));
    match suspects.first().filter(|first| cure >= wanted || (is_growth && first.cause == Cause::Growth)) {
        Some(first) if is_first_forward_pass(failure) && !limited && first.bytes < capacity_bytes / DECISIVE_PART => {
            Cause::Unknown
        }
        Some(first) => first.cause,
        None if limited => Cause::Limit,
        None if total([failure.live_bytes, wanted]) > capacity_bytes => Cause::Size,
        None if failure.device_free_bytes.is_some_and(|free| free >= wanted.saturating_add(ROUNDING_BYTES)) => {
            Cause::Unknown
        }
        None if rest_bytes(placed, failure) > MOST_UNATTRIBUTED_BYTES.min(capacity_bytes / 2) => Cause::Unknown,
        None => Cause::Size,
    }
}

/// The likeliest first.
pub fn suspects(usages: &[Placed], placed: Placed, failure: &Failure) -> Vec<Suspect> {
    let (live, cached) = (failure.live_bytes, failure.cached_bytes.unwrap_or(0));
    let (pool, card) = (live.saturating_add(cached), placed.capacity_bytes().unwrap_or(u64::MAX));
    let grown = total(failure.growth.iter().map(|line| line.grown_bytes));
    let left = failure.earlier_failure.as_ref().map_or(0, |earlier| earlier.held_bytes);
    let private = failure.pool.as_ref().map_or(0, |map| map.private_pools_bytes);
    let past_limit = limit_bytes(placed, failure).is_some_and(|limit| total([live, failure.requested_bytes]) > limit);
    let mut all = vec![
        (Cause::Growth, grown, live / NOTABLE_PART_OF_GROWTH),
        (Cause::EarlierFailure, left.saturating_sub(grown), pool / NOTABLE_PART),
        (Cause::PrivatePools, private, pool / NOTABLE_PART),
        (Cause::Fragmentation, if past_limit { 0 } else { cached.saturating_sub(private) }, pool / NOTABLE_PART),
    ];
    // What others hold makes no difference to a pool that has reached its own limit.
    if !is_held_by_own_limit(placed, failure) {
        let libraries = failure
            .other_libraries_bytes
            .unwrap_or_else(|| total(failure.other_libraries.iter().map(|share| share.bytes)));
        let own_job = own_job_bytes(usages, placed, failure);
        all.extend([
            (Cause::OtherLibrary, libraries, card / NOTABLE_PART_OF_LIBRARIES),
            (Cause::OwnJob, own_job, card / NOTABLE_PART),
            (Cause::Neighbour, failure.other_processes_bytes.unwrap_or(0).saturating_sub(own_job), card / NOTABLE_PART),
        ]);
    }
    all.retain(|(_, bytes, least)| bytes > least);
    // Blocks of ever new sizes leave a cache behind them, which is then an effect of their growth.
    all.order_by_key(|&(cause, bytes, _)| {
        Reverse(if cause == Cause::Fragmentation && grown > bytes / 4 { bytes.min(grown - 1) } else { bytes })
    });
    all.into_iter().map(|(cause, bytes, _)| Suspect { cause, bytes }).collect()
}

/// The card had room, and the framework would not take it.
fn is_held_by_own_limit(placed: Placed, failure: &Failure) -> bool {
    let (wanted, free) = (failure.requested_bytes, free_bytes(placed, failure).unwrap_or(0));
    let past_limit = limit_bytes(placed, failure).is_some_and(|limit| total([failure.live_bytes, wanted]) > limit);
    let card_had_room = failure.layer.is_framework() && free >= wanted.saturating_add(ROUNDING_BYTES);
    card_had_room || (past_limit && total([failure.cached_bytes.unwrap_or(0), free]) >= wanted)
}

fn limit_bytes(placed: Placed, failure: &Failure) -> Option<u64> {
    placed.usage.layers.get(&failure.layer)?.limit_bytes
}

/// The driver cannot be asked on a thread that has no context there. A pool with a limit then has what nobody is known
/// to hold.
fn free_bytes(placed: Placed, failure: &Failure) -> Option<u64> {
    let unheld = || Some(placed.capacity_bytes()?.saturating_sub(failure.known_bytes()));
    failure.device_free_bytes.or_else(|| limit_bytes(placed, failure).and_then(|_| unheld()))
}

/// Neither free nor known to be anyone's.
fn rest_bytes(placed: Placed, failure: &Failure) -> u64 {
    let known = total([failure.known_bytes(), free_bytes(placed, failure).unwrap_or(0)]);
    placed.capacity_bytes().unwrap_or(0).saturating_sub(known)
}

/// What the failure's own figures leave for other processes is known for that instant, and their timelines are not: one
/// may have died just before. So a process counts if there was room for it, or as far as NVML's sample vouches for it.
pub(super) fn own_job_bytes(usages: &[Placed], placed: Placed, failure: &Failure) -> u64 {
    let sampled = failure.other_processes_bytes.unwrap_or(0);
    let room = sampled.saturating_add(rest_bytes(placed, failure));
    let held = siblings(usages, placed, failure.at_s).into_iter().map(|(_, bytes)| bytes);
    let fitting =
        held.clone().fold(0, |sum: u64, bytes| sum.checked_add(bytes).filter(|sum| *sum <= room).unwrap_or(sum));
    total(held).min(sampled).max(fitting)
}

fn is_first_forward_pass(failure: &Failure) -> bool {
    failure.step == Some(1) && failure.phase == Some(Phase::Forward.into()) && failure.growth.is_empty()
}
