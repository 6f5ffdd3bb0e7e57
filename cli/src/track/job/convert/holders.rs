//! Who held a layer's memory at a failure, who kept the pool's room, and what an earlier attempt had left.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use gpualloc_report::sites::{Label, is_users};
use gpualloc_report::sorting::Sort;
use gpualloc_report::{Category, EarlierFailure, Frame, Holder, Pin, PoolMap, total};
use gpualloc_stats::read::{self, CounterSet};

use super::Context;
use super::categories::main_category;

/// Smaller holders keep only the frames that name their line, so that the report stays small and each line's sum right.
const MOST_WHOLE_STACKS: usize = 32;
/// Those beyond this many are one, as long as that is at most this part of all.
const MOST_HOLDERS: usize = 512;
const REST_PART: u64 = 20;
const MOST_LISTED: usize = 32;

impl Context<'_> {
    pub(super) fn holders(&self, failure: &read::Failure) -> Vec<Holder> {
        // A failure that the allocator absorbed is never shown, and a device can have many.
        let (whole, most) = if failure.recovered { (1, MOST_LISTED) } else { (MOST_WHOLE_STACKS, MOST_HOLDERS) };
        let all = self.merged(failure.holders.iter().map(|holder| (&holder.stack, holder.live_bytes)));
        let brief =
            |(index, Holder { live_bytes, stack })| (if index < whole { stack } else { brief(stack) }, live_bytes);
        let mut holders = merge(all.into_iter().enumerate().map(brief));

        let mut rest_bytes = 0u64;
        let fits = |rest_bytes: u64, last: &Holder| {
            rest_bytes.saturating_add(last.live_bytes) <= failure.live_bytes / REST_PART
        };
        while let Some(last) = (holders.len() > most).then(|| holders.pop_if(|last| fits(rest_bytes, last))).flatten() {
            rest_bytes += last.live_bytes;
        }
        holders.extend((rest_bytes > 0).then(|| Holder { live_bytes: rest_bytes, stack: Vec::new() }));
        holders
    }

    pub(super) fn pool_map(&self, failure: &read::Failure) -> Option<PoolMap> {
        let map = failure.map?;
        let mut pins: BTreeMap<Vec<Frame>, Pin> = BTreeMap::new();
        for holder in failure.holders.iter().filter(|holder| holder.pinned_bytes > 0) {
            let pin = pins.entry(self.frames(&holder.stack)).or_default();
            pin.pinned_bytes = pin.pinned_bytes.saturating_add(holder.pinned_bytes);
            pin.live_bytes = pin.live_bytes.saturating_add(holder.pinning_bytes);
        }
        let mut pinned_by: Vec<Pin> = pins.into_iter().map(|(stack, pin)| Pin { stack, ..pin }).collect();
        pinned_by.order_by_key(|pin| Reverse(pin.pinned_bytes));
        pinned_by.truncate(MOST_LISTED);
        let mut private_pools = self.merged(failure.private_pools.iter().map(|(stack, bytes)| (stack, *bytes)));
        private_pools.truncate(MOST_LISTED);
        Some(PoolMap {
            segments: map.segments,
            largest_gap_bytes: map.largest_gap_bytes,
            other_streams_bytes: map.other_streams_bytes,
            private_pools_bytes: map.private_pools_bytes,
            pinned_by,
            private_pools,
        })
    }

    /// Of the blocks that were live at the failure before, a model's weights are meant to be. These are the ones that
    /// the failed attempt made.
    pub(super) fn earlier_failure(&self, counter_set: &CounterSet, failure: &read::Failure) -> Option<EarlierFailure> {
        let earlier = counter_set.failures.iter().filter(|other| !other.recovered && other.number < failure.number);
        let last = earlier.clone().max_by_key(|other| other.number)?;
        let is_here = |stack: &read::Stack| Arc::ptr_eq(stack, &failure.stack);
        let same_request = is_here(&last.stack) && last.requested_bytes == failure.requested_bytes;
        if same_request && last.progress.allocs == failure.progress.allocs {
            return None;
        }
        let old = || failure.holders.iter().filter(|holder| holder.from_earlier_bytes > 0);
        let (own_stack, began_again) = (self.frames(&failure.stack), old().any(|holder| is_here(&holder.stack)));
        let attempts: Vec<Vec<Frame>> = earlier.map(|other| self.frames(&other.stack)).collect();
        let is_attempts = |holder: &&read::Holder| {
            let site = counter_set.sites.iter().find(|site| Arc::ptr_eq(&site.stack, &holder.stack));
            match site.map_or(Category::Other, main_category) {
                Category::Activations | Category::Temporaries => true,
                Category::Workspace | Category::Communication => false,
                // They served the steps before the failure, so they were not made for that attempt.
                Category::Parameters | Category::Buffers | Category::Optimizer if last.progress.steps > 0 => false,
                _ if was_thinned(holder, last) => false,
                _ if holder.live_bytes > holder.from_earlier_bytes || is_here(&holder.stack) => true,
                _ => {
                    let stack = self.frames(&holder.stack);
                    attempts.iter().any(|attempt| is_within(attempt, &own_stack, began_again, &stack))
                }
            }
        };
        let mut holders =
            self.merged(old().filter(is_attempts).map(|holder| (&holder.stack, holder.from_earlier_bytes)));
        let held_bytes = total(holders.iter().map(|holder| holder.live_bytes));
        holders.truncate(MOST_LISTED);
        (held_bytes > 0).then(|| EarlierFailure {
            at_s: self.seconds(last.at_ns),
            requested_bytes: last.requested_bytes,
            held_bytes,
            stack: self.frames(&last.stack),
            holders,
        })
    }

    /// A segment can be exported again and again, so a site's sum is held against what it had.
    pub(super) fn exported(&self, counter_sets: &[CounterSet]) -> Vec<Holder> {
        let sites =
            counter_sets.iter().flat_map(|counter_set| &counter_set.sites).filter(|site| site.exported_bytes > 0);
        self.merged(sites.map(|site| (&site.stack, site.exported_bytes.min(site.at_peak_bytes.max(site.live_bytes)))))
    }

    fn merged<'a>(&self, amounts: impl Iterator<Item = (&'a read::Stack, u64)>) -> Vec<Holder> {
        merge(amounts.map(|(stack, bytes)| (self.frames(stack), bytes)))
    }
}

/// One for each stack, largest first.
fn merge(amounts: impl Iterator<Item = (Vec<Frame>, u64)>) -> Vec<Holder> {
    let mut sums: BTreeMap<Vec<Frame>, u64> = BTreeMap::new();
    for (stack, bytes) in amounts {
        let sum = sums.entry(stack).or_default();
        *sum = sum.saturating_add(bytes);
    }
    let mut holders: Vec<Holder> = sums.into_iter().map(|(stack, live_bytes)| Holder { live_bytes, stack }).collect();
    holders.order_by_key(|holder| Reverse(holder.live_bytes));
    holders
}

fn brief(mut stack: Vec<Frame>) -> Vec<Frame> {
    if stack.iter().any(is_users) {
        let mut inside = Label::inside_packages(&stack).map(|label| label.place());
        stack.retain(|frame| {
            is_users(frame) || inside.take_if(|place| *place == Label::of_frame(frame).place()).is_some()
        });
    }
    stack
}

/// The program has freed several of these blocks since that failure, so it has not forgotten them.
fn was_thinned(holder: &read::Holder, earlier: &read::Failure) -> bool {
    let then = earlier.holders.iter().find(|other| Arc::ptr_eq(&other.stack, &holder.stack));
    let freed_bytes = then.map_or(0, |then| then.live_bytes.saturating_sub(holder.from_earlier_bytes));
    freed_bytes >= holder.from_earlier_bytes / 4 && freed_bytes / 2 > earlier.requested_bytes
}

/// Whether `site` was reached through the call in which `attempt` failed, and which `retry` is not in. Where the retry
/// has begun the same code again, the lines between the two count too.
fn is_within(attempt: &[Frame], retry: &[Frame], began_again: bool, site: &[Frame]) -> bool {
    let shared = |a: &[Frame], b: &[Frame]| a.iter().rev().zip(b.iter().rev()).take_while(|(a, b)| a == b).count();
    let depth = shared(attempt, retry);
    let [Some(failed), retried, Some(made)] = [attempt, retry, site].map(|stack| stack.iter().rev().nth(depth)) else {
        return false;
    };
    let first_line = retried.filter(|_| began_again).map_or(failed.line, |frame| frame.line.min(failed.line));
    shared(attempt, site) >= depth
        && made.function == failed.function
        && (first_line..=failed.line).contains(&made.line)
}
