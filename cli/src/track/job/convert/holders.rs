//! Who held a layer's memory at a failure, and who kept the pool's room.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gpualloc_report::sites::{Label, is_users};
use gpualloc_report::{Frame, Holder, Pin, PoolMap};
use gpualloc_stats::read::{self, CounterSet};

use super::context::Context;

/// Smaller holders keep only the frames that name their line, so that the report stays small and each line's sum right.
const MOST_WHOLE_STACKS: usize = 32;
/// Those beyond this many are one, as long as that is at most this part of all.
const MOST_HOLDERS: usize = 512;
const REST_PART: u64 = 20;
const MOST_LISTED: usize = 32;

impl Context<'_> {
    pub(super) fn holders(&self, failure: &read::Failure) -> Vec<Holder> {
        // A failure that the allocator absorbed is never shown, and a device can have many.
        let (whole, most) =
            if failure.record.recovered != 0 { (1, MOST_LISTED) } else { (MOST_WHOLE_STACKS, MOST_HOLDERS) };
        let all = self.merged(failure.holders.iter().map(|holder| (&holder.stack, holder.live_bytes)));
        let brief =
            |(index, Holder { live_bytes, stack })| (if index < whole { stack } else { brief(stack) }, live_bytes);
        let mut holders = Holder::merged(all.into_iter().enumerate().map(brief));

        let mut rest_bytes = 0u64;
        let fits = |rest_bytes: u64, last: &Holder| {
            rest_bytes.saturating_add(last.live_bytes) <= failure.record.live_bytes / REST_PART
        };
        while let Some(last) = (holders.len() > most).then(|| holders.pop_if(|last| fits(rest_bytes, last))).flatten() {
            rest_bytes += last.live_bytes;
        }
        holders.extend((rest_bytes > 0).then(|| Holder { live_bytes: rest_bytes, stack: Vec::new() }));
        holders
    }

    pub(super) fn pool_map(&self, failure: &read::Failure) -> Option<PoolMap> {
        let map = Some(failure.record.map).filter(|map| map.segments != 0)?;
        let mut pins: BTreeMap<Vec<Frame>, Pin> = BTreeMap::new();
        for holder in failure.holders.iter().filter(|holder| holder.pinned_bytes > 0) {
            let pin = pins.entry(self.frames(&holder.stack)).or_default();
            pin.pinned_bytes = pin.pinned_bytes.saturating_add(holder.pinned_bytes);
            pin.live_bytes = pin.live_bytes.saturating_add(holder.pinning_bytes);
        }
        let mut pinned_by: Vec<Pin> = pins.into_iter().map(|(stack, pin)| Pin { stack, ..pin }).collect();
        pinned_by.sort_by_key(|pin| Reverse(pin.pinned_bytes));
        pinned_by.truncate(MOST_LISTED);
        let mut private_pools = self.merged(failure.private_pools.iter().map(|(stack, bytes)| (stack, *bytes)));
        private_pools.truncate(MOST_LISTED);
        Some(PoolMap {
            segments: map.segments,
            largest_gap_bytes: map.largest_gap_bytes,
            joinable_bytes: Some(map.joinable_bytes),
            other_streams_bytes: map.other_streams_bytes,
            private_pools_bytes: map.private_pools_bytes,
            pinned_by,
            private_pools,
        })
    }

    /// A segment can be exported again and again, so a site's sum is held against what it had.
    pub(super) fn exported(&self, counter_sets: &[CounterSet]) -> Vec<Holder> {
        let sites =
            counter_sets.iter().flat_map(|counter_set| &counter_set.sites).filter(|site| site.exported_bytes > 0);
        self.merged(sites.map(|site| (&site.stack, site.exported_bytes.min(site.at_peak_bytes.max(site.live_bytes)))))
    }

    fn merged<'a>(&self, amounts: impl Iterator<Item = (&'a read::Stack, u64)>) -> Vec<Holder> {
        Holder::merged(amounts.map(|(stack, bytes)| (self.frames(stack), bytes)))
    }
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
