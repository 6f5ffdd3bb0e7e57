//! Writes down what each site held through the run, and which blocks outlived a failure.

use std::collections::HashMap;
use std::sync::Arc;

use gpualloc_report::{LayerHistory, OlderBlocks, Progress, SiteHistory};
use gpualloc_stats::layout::{self, Held};
use gpualloc_stats::read::{self, CounterSet};

use super::context::{Context, layer, used};
use super::sites::Sites;

impl Context<'_> {
    pub(super) fn histories(&self, counter_sets: &[CounterSet], sites: &Sites) -> Vec<LayerHistory> {
        let history = |counter_set: &CounterSet| {
            let own = counter_set.sites.iter().filter(|site| !site.history.is_empty());
            let own = own.map(|site| SiteHistory { site: sites.index_of(site), held: rows(&site.history) });
            let now = layout::Progress { allocs: counter_set.totals.allocs, at_ns: self.until_ns, ..self.latest };
            LayerHistory {
                layer: layer(counter_set),
                stretches: counter_set.stretches.iter().map(|end| self.progress(*end)).collect(),
                now: self.progress(now),
                sites: own.chain([SiteHistory { site: None, held: rows(&counter_set.other_sites) }]).collect(),
            }
        };
        used(counter_sets).map(history).collect()
    }

    pub(super) fn progress(&self, at: layout::Progress) -> Progress {
        let layout::Progress {
            allocs, process_allocs, process_frees, steps, passes, backward_passes, captures, ..
        } = at;
        let at_s = self.job.seconds(at.at_ns);
        Progress { allocs, process_allocs, process_frees, steps, passes, backward_passes, captures, at_s }
    }
}

fn rows(stretches: &[Held]) -> Vec<[u64; 6]> {
    let row = |equal: &[Held]| {
        let Held { least_bytes, fewest_blocks, most_bytes, last_bytes, last_blocks } = equal[0];
        [equal.len() as u64, least_bytes, fewest_blocks, most_bytes, last_bytes, last_blocks]
    };
    stretches.chunk_by(|a, b| a == b).map(row).collect()
}

pub fn older_blocks(counter_set: &CounterSet, failure: &read::Failure, sites: &Sites) -> Vec<OlderBlocks> {
    let earlier = counter_set
        .failures
        .iter()
        .filter(|other| other.record.recovered == 0 && other.record.number < failure.record.number);
    let Some(earlier) = earlier.max_by_key(|other| other.record.number) else { return Vec::new() };
    let held_then: HashMap<_, _> =
        earlier.holders.iter().map(|one| (Arc::as_ptr(&one.stack), one.live_bytes)).collect();
    let by_stack: HashMap<_, _> = counter_set
        .sites
        .iter()
        .enumerate()
        .map(|(first_use, site)| (Arc::as_ptr(&site.stack), (first_use, site)))
        .collect();
    let convert = |holder: &read::Holder| {
        let stack = Arc::as_ptr(&holder.stack);
        let &(first_use, site) = by_stack.get(&stack)?;
        Some(OlderBlocks {
            site: sites.index_of(site)?,
            first_use,
            older_bytes: holder.from_earlier_bytes,
            live_bytes: holder.live_bytes,
            earlier_live_bytes: held_then.get(&stack).copied().unwrap_or(0),
        })
    };
    failure.holders.iter().filter(|holder| holder.from_earlier_bytes > 0).filter_map(convert).collect()
}
