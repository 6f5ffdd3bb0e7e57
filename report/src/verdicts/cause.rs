//! Decides why a request failed.
//!
//! A suspect is memory that the program could have had: it is blamed if it is the largest, and the suspects together
//! would have made room. With none, the program needs more than there is.

use std::cmp::Reverse;

use super::growth::main_keeper;
use super::siblings;
use super::whole_step::{self, input_rise, is_in_first_step};
use crate::format::{Cause, Failure, Growth, JoinedUsage, Phase, Uncertainty, Waste, WasteKind, total};
use crate::sites::Label;

/// PyTorch rounds what it asks of the driver up by as much as this.
const ROUNDING_BYTES: u64 = 20 << 20;
/// What a context, its kernels and the driver's own reserve can plausibly take.
pub const MOST_UNATTRIBUTED_BYTES: u64 = 2 << 30;

/// On a card that a job has filled by itself, any small cache or neighbour would cover the last request. To be a
/// suspect, it must hold more than this part of the memory.
const NOTABLE_PART: u64 = 20;
/// A program needs its libraries and its host, so they must hold more.
const NOTABLE_PART_OF_LIBRARIES: u64 = 8;
/// A program that ran until its growth filled the card would have gone on without it, however small it is.
const NOTABLE_PART_OF_GROWTH: u64 = 100;
/// Nobody knows how much more a first step would have asked for. A suspect with less than this part of the card may be
/// all that it lacked, or not.
const DECISIVE_PART: u64 = 6;
/// The same for waste, as a part of the memory in use: in a first forward pass, and anywhere else.
const WASTED_PARTS: [u64; 2] = [3, 16];
/// An input is far larger than those that fitted if it is this many times the largest.
const LARGE_INPUT_RISE: f64 = 2.0;

/// A rise that may or may not be growth leaves the cause open if it is more than this part of the memory in use.
const UNDECIDED_PART: u64 = 2;
/// Blocks whose sizes differ by less than this part are taken to be equal, since a pool rounds them.
const EQUAL_PART: u64 = 8;

#[derive(Clone, Copy)]
pub struct Suspect {
    pub cause: Cause,
    pub bytes: u64,
}

pub(super) fn decide(usages: &[JoinedUsage], joined: JoinedUsage, failure: &Failure) -> Cause {
    let (wanted, capacity_bytes) = (failure.requested_bytes, joined.capacity_bytes().unwrap_or(u64::MAX));
    let (cached, limited) = (failure.cached_bytes.unwrap_or(0), is_held_by_own_limit(joined, failure));
    let headroom = || Some(limit_bytes(joined, failure)?.saturating_sub(total([failure.live_bytes, cached])));
    let room = if limited { headroom() } else { free_bytes(joined, failure) }.unwrap_or(0);

    let mut suspects = suspects(usages, joined, failure);
    let is_dominant = |cause: Cause, suspects: &[Suspect]| {
        suspects.iter().any(|suspect| suspect.cause == cause && suspect.bytes > failure.live_bytes)
    };
    // The cache is to blame only if the whole step would have fitted in the pool, had that been in one piece.
    let pool_bytes = total([failure.live_bytes, cached, room]);
    let grown_bytes = total(failure.growth.iter().map(|line| line.grown_bytes));
    let is_rising = grown_bytes > pool_bytes / NOTABLE_PART_OF_GROWTH
        || undecided_rise(failure).is_some()
        || replaced_bytes(failure).is_some();
    let would_fit = whole_step::need_bytes(joined, failure).is_some_and(|bytes| bytes <= pool_bytes) && !is_rising;
    let cure = total(suspects.iter().map(|suspect| suspect.bytes).chain([room]));
    if !would_fit {
        if is_dominant(Cause::Fragmentation, &suspects) && !is_rising && is_in_first_step(failure) && cure >= wanted {
            return Cause::Unknown;
        }
        suspects.retain(|suspect| suspect.cause != Cause::Fragmentation);
    }
    // Removing waste is a surer cure than a setting, and the room that it leaves makes the cache matter less.
    suspects.sort_by_key(|suspect| suspect.cause == Cause::Fragmentation && !failure.waste.is_empty());

    // The request of a block that keeps being replaced is part of its growth.
    let is_growth =
        failure.growth.iter().any(|line| line.stack == failure.stack) && wanted <= failure.live_bytes.saturating_mul(2);
    let is_small = |suspect: &Suspect| suspect.bytes < failure.live_bytes / UNDECIDED_PART;
    let is_large_input = input_rise(failure).is_some_and(|rise| rise >= LARGE_INPUT_RISE);
    if is_large_input && !limited && suspects.iter().all(|one| is_small(one) || one.cause == Cause::Fragmentation) {
        return if would_fit && !suspects.is_empty() && cure >= wanted { suspects[0].cause } else { Cause::LargeInput };
    }
    if undecided_rise(failure).is_some() && suspects.iter().all(is_small) {
        return Cause::Unknown;
    }
    match suspects.first().filter(|first| cure >= wanted || (is_growth && first.cause == Cause::Growth)) {
        Some(first)
            if is_first_forward_pass(failure)
                && !limited
                && first.cause != Cause::Waste
                && first.bytes < capacity_bytes / DECISIVE_PART =>
        {
            Cause::Unknown
        }
        Some(first) => first.cause,
        None if limited => Cause::Limit,
        None if total([failure.live_bytes, wanted]) > capacity_bytes => Cause::Size,
        None if failure.device_free_bytes.is_some_and(|free| free >= wanted.saturating_add(ROUNDING_BYTES)) => {
            Cause::Unknown
        }
        None if rest_bytes(joined, failure) > MOST_UNATTRIBUTED_BYTES.min(capacity_bytes / 2) => Cause::Unknown,
        None => Cause::Size,
    }
}

/// The largest line of a rise that took most of the memory, and may be a leak as well as the program's true need.
///
/// Loading a model also piles up blocks, but of several sizes. So a pile counts only if the request was for one more.
pub fn undecided_rise(failure: &Failure) -> Option<&Growth> {
    let is_one_more = |line: &Growth| {
        let size = line.grown_bytes / line.live_blocks.max(1);
        let is_same_line = Label::of(&line.stack, None) == Label::of(&failure.stack, None);
        is_same_line && size.abs_diff(failure.requested_bytes) <= size / EQUAL_PART
    };
    let may_leak = |line: &Growth| match line.uncertainty.as_ref().and_then(|uncertainty| uncertainty.known()) {
        Some(Uncertainty::FewRounds) => line.bytes_per_step.or(line.bytes_per_pass).is_some() && !line.stack.is_empty(),
        Some(Uncertainty::MayBeLoading) => is_one_more(line),
        _ => false,
    };
    let lines = &failure.possible_growth;
    let is_most = total(lines.iter().map(|line| line.grown_bytes)) > failure.live_bytes / UNDECIDED_PART;
    lines.first().filter(|_| is_most && lines.iter().any(may_leak))
}

/// What the failed request's own line held, if the request was for somewhat more and lay outside a model's pass. That is
/// how results are joined batch by batch, and the next request would have been larger still.
pub fn replaced_bytes(failure: &Failure) -> Option<u64> {
    let own = failure.holders.iter().filter(|holder| holder.stack == failure.stack && !holder.stack.is_empty());
    let is_outgrown = |bytes: &u64| (failure.requested_bytes / 2..failure.requested_bytes).contains(bytes);
    Some(total(own.map(|holder| holder.live_bytes))).filter(|bytes| failure.phase.is_none() && is_outgrown(bytes))
}

/// The likeliest first.
pub fn suspects(usages: &[JoinedUsage], joined: JoinedUsage, failure: &Failure) -> Vec<Suspect> {
    let (live, cached) = (failure.live_bytes, failure.cached_bytes.unwrap_or(0));
    let (pool, card) = (live.saturating_add(cached), joined.capacity_bytes().unwrap_or(u64::MAX));
    let wasted = total(wasted(failure).map(|waste| waste.bytes));
    // Garbage and views pile up too, and then the more exact word for them is waste.
    let is_wasted = |keeper| self::wasted(failure).any(|waste| waste.keeper.is(&keeper));
    let grown = total(
        failure.growth.iter().filter(|line| !main_keeper([*line]).is_some_and(is_wasted)).map(|line| line.grown_bytes),
    );
    let left = failure.earlier_failure.as_ref().map_or(0, |earlier| earlier.held_bytes);
    let private = failure.pool.as_ref().map_or(0, |map| map.private_pools_bytes);
    let past_limit = limit_bytes(joined, failure).is_some_and(|limit| total([live, failure.requested_bytes]) > limit);
    let mut all = vec![
        (Cause::Growth, grown, live / NOTABLE_PART_OF_GROWTH),
        (Cause::Waste, wasted, live / WASTED_PARTS[usize::from(!is_first_forward_pass(failure))]),
        (Cause::EarlierFailure, left.saturating_sub(grown), pool / NOTABLE_PART),
        (Cause::PrivatePools, private, pool / NOTABLE_PART),
        (Cause::Fragmentation, if past_limit { 0 } else { cached.saturating_sub(private) }, pool / NOTABLE_PART),
    ];
    // What others hold makes no difference to a pool that has reached its own limit.
    if !is_held_by_own_limit(joined, failure) {
        let libraries = failure
            .other_libraries_bytes
            .unwrap_or_else(|| total(failure.other_libraries.iter().map(|share| share.bytes)));
        let own_job = own_job_bytes(usages, joined, failure);
        all.extend([
            (Cause::OtherLibrary, libraries, card / NOTABLE_PART_OF_LIBRARIES),
            (Cause::OwnJob, own_job, card / NOTABLE_PART),
            (Cause::Neighbour, failure.other_processes_bytes.unwrap_or(0).saturating_sub(own_job), card / NOTABLE_PART),
            (Cause::Host, failure.host_bytes.unwrap_or(0), card / NOTABLE_PART_OF_LIBRARIES),
        ]);
    }
    all.retain(|(_, bytes, least)| bytes > least);
    // A block that is replaced by ever larger ones leaves the smaller ones cached. Growth is then the cause, not the cache.
    all.sort_by_key(|&(cause, bytes, _)| {
        Reverse(if cause == Cause::Fragmentation && grown > bytes / 4 { bytes.min(grown - 1) } else { bytes })
    });
    all.into_iter().map(|(cause, bytes, _)| Suspect { cause, bytes }).collect()
}

/// Without the graphs that pile up, whose fix is where they are stored.
pub fn wasted(failure: &Failure) -> impl Iterator<Item = &Waste> {
    let growing = main_keeper(&failure.growth);
    let piles_up = move |waste: &Waste| {
        waste.kind == WasteKind::UnusedGraph && growing.as_ref().is_some_and(|keeper| keeper.path == waste.keeper.path)
    };
    failure.waste.iter().filter(move |waste| !piles_up(waste))
}

/// The card had room, and the framework would not take it.
fn is_held_by_own_limit(joined: JoinedUsage, failure: &Failure) -> bool {
    let (wanted, free) = (failure.requested_bytes, free_bytes(joined, failure).unwrap_or(0));
    let past_limit = limit_bytes(joined, failure).is_some_and(|limit| total([failure.live_bytes, wanted]) > limit);
    let card_had_room = failure.layer.is_pool() && free >= wanted.saturating_add(ROUNDING_BYTES);
    card_had_room || (past_limit && total([failure.cached_bytes.unwrap_or(0), free]) >= wanted)
}

fn limit_bytes(joined: JoinedUsage, failure: &Failure) -> Option<u64> {
    joined.usage.layers.get(&failure.layer)?.limit_bytes
}

/// The driver cannot be asked on a thread that has no context there. A pool with a limit then has what nobody is known
/// to hold.
fn free_bytes(joined: JoinedUsage, failure: &Failure) -> Option<u64> {
    let unheld = || Some(joined.capacity_bytes()?.saturating_sub(measured_bytes(failure)));
    failure.device_free_bytes.or_else(|| limit_bytes(joined, failure).and_then(|_| unheld()))
}

fn measured_bytes(failure: &Failure) -> u64 {
    total([failure.process_bytes(), failure.other_processes_bytes.unwrap_or(0), failure.host_bytes.unwrap_or(0)])
}

/// Neither free nor known to be anyone's.
fn rest_bytes(joined: JoinedUsage, failure: &Failure) -> u64 {
    let known = total([measured_bytes(failure), free_bytes(joined, failure).unwrap_or(0)]);
    joined.capacity_bytes().unwrap_or(0).saturating_sub(known)
}

/// What the failure's own figures leave for other processes is known for that instant, and their timelines are not: one
/// may have died just before. So a process counts if there was room for it, or as far as NVML's sample vouches for it.
pub(super) fn own_job_bytes(usages: &[JoinedUsage], joined: JoinedUsage, failure: &Failure) -> u64 {
    let sampled = failure.other_processes_bytes.unwrap_or(0);
    let room = sampled.saturating_add(rest_bytes(joined, failure));
    let held = siblings(usages, joined, failure.at_s).into_iter().map(|(_, bytes)| bytes);
    let fitting =
        held.clone().fold(0, |sum: u64, bytes| sum.checked_add(bytes).filter(|sum| *sum <= room).unwrap_or(sum));
    total(held).min(sampled).max(fitting)
}

fn is_first_forward_pass(failure: &Failure) -> bool {
    is_in_first_step(failure) && failure.phase == Some(Phase::Forward.into()) && failure.growth.is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::{
        Counter, Device, Frame, Holder, KeeperKind, Largest, Layer, Process, Progress, Usage, made_up,
    };

    const MIB: u64 = 1 << 20;

    /// 100 MiB are refused in a forward pass on a card of 1,000 MiB, with 700 in use and 200 cached.
    fn in_step(step: u64) -> Failure {
        Failure {
            cached_bytes: Some(200 * MIB),
            device_free_bytes: Some(10 * MIB),
            step: Some(step),
            phase: Some(Phase::Forward.into()),
            progress: Some(Progress { steps: step - 1, ..Progress::default() }),
            ..made_up::failure(100 * MIB, 700 * MIB)
        }
    }

    /// An earlier step has had 800 MiB in use.
    fn cause(failure: &Failure) -> Cause {
        let counter = Counter { peak_bytes: 800 * MIB, peak_step: Some(2), ..Counter::default() };
        let usage = Usage { layers: [(Layer::TORCH, counter)].into(), ..Usage::default() };
        let device = Device { total_bytes: 1000 * MIB, ..Device::default() };
        let joined = JoinedUsage { process: &Process::default(), usage: &usage, device: Some(&device) };
        decide(&[joined], joined, failure)
    }

    #[test]
    fn the_cache_is_blamed_only_where_a_whole_step_is_known_to_fit() {
        assert_eq!([1, 9].map(|step| cause(&in_step(step))), [Cause::Size, Cause::Fragmentation]);
        let mostly_cached = Failure { live_bytes: 300 * MIB, cached_bytes: Some(600 * MIB), ..in_step(1) };
        assert_eq!(cause(&mostly_cached), Cause::Unknown);
    }

    #[test]
    fn a_block_that_outgrows_its_predecessor_rules_out_the_cache() {
        let stack = vec![Frame { line: Some(3), ..Frame::default() }];
        let holder = Holder { stack: stack.clone(), live_bytes: 80 * MIB };
        let outside = Failure { phase: None, stack, ..in_step(9) };
        assert_eq!(
            [cause(&outside), cause(&Failure { holders: vec![holder], ..outside.clone() })],
            [Cause::Fragmentation, Cause::Size]
        );
    }

    #[test]
    fn a_larger_input_rules_out_the_cache_and_a_far_larger_one_is_the_cause() {
        let input = |bytes| Some(Largest { bytes, shape: vec![bytes], dtype: "int8".into() });
        let causes = [100, 140, 300]
            .map(|bytes| cause(&Failure { input: input(bytes), fitted_input: input(100), ..in_step(9) }));
        assert_eq!(causes, [Cause::Fragmentation, Cause::Size, Cause::LargeInput]);
    }

    #[test]
    fn a_first_pass_needs_more_waste_than_a_later_one_for_that_to_be_the_cause() {
        let with_waste = |step, bytes| {
            let keeper = made_up::kept("checkpoint", KeeperKind::Variable, bytes).keeper;
            let waste = Waste { kind: WasteKind::SecondCopy.into(), bytes, keeper, copy_of: None, stack: Vec::new() };
            cause(&Failure { waste: vec![waste], ..in_step(step) })
        };
        assert_eq!(
            [with_waste(1, 100 * MIB), with_waste(1, 300 * MIB), with_waste(9, 100 * MIB)],
            [Cause::Size, Cause::Waste, Cause::Waste]
        );
    }
}
