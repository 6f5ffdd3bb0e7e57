//! Writes down what each search for keepers has found.

use std::collections::HashMap;
use std::sync::Arc;

use gpualloc_report::{Keeper, KeeperKind, Kept, KeptSite, Occasion, Search, UnusedCopy};
use gpualloc_stats::read::{self, CounterSet};

use super::context::{Context, layer};
use super::sites::Sites;
use gpualloc_report::sites::package_of;

impl Context<'_> {
    /// Those that belong to no failure, oldest first.
    pub(super) fn searches(&self, counter_sets: &[CounterSet], sites: &Sites) -> Vec<Search> {
        let mut all: Vec<_> =
            counter_sets.iter().flat_map(|set| set.searches.iter().map(move |search| (set, search))).collect();
        all.retain(|(_, search)| search.record.failure == 0);
        all.sort_by_key(|(_, search)| search.record.revision);
        all.into_iter().map(|(counter_set, search)| self.search(counter_set, search, sites)).collect()
    }

    pub(super) fn search(&self, counter_set: &CounterSet, search: &read::Search, sites: &Sites) -> Search {
        let record = &search.record;
        let indexes: HashMap<_, _> =
            counter_set.sites.iter().map(|site| (Arc::as_ptr(&site.stack), sites.index_of(site))).collect();
        let site = |one: &read::KeptSite| {
            let (site, share) = ((*indexes.get(&Arc::as_ptr(&one.stack))?)?, one.record);
            Some(KeptSite {
                site,
                live_bytes: share.bytes,
                live_blocks: share.blocks,
                in_eval: share.in_eval != 0,
                run_backward: one.run_backward,
            })
        };
        let kept = |found: &read::Keeper| {
            let record = &found.record;
            let copy =
                UnusedCopy { of: found.copy_of.clone(), bytes: record.copy_bytes, seen_at_steps: record.copy_seen_at };
            Kept {
                keeper: keeper(found),
                is_model: record.role == 1,
                is_optimizer: record.role == 2,
                sites: found.sites.iter().filter_map(site).collect(),
                earlier_step_bytes: record.earlier_step_bytes,
                unused_gradient_bytes: record.unused_gradient_bytes,
                unviewed_bytes: record.unviewed_bytes,
                copy: Some(copy).filter(|copy| copy.bytes > 0 && !found.is_used_copy),
            }
        };
        let mut found: Vec<Kept> = search.keepers.iter().map(kept).collect();
        found.sort_by_key(|kept| std::cmp::Reverse(kept.keeper.live_bytes));
        Search {
            layer: layer(counter_set),
            occasion: Occasion::ALL.get(record.occasion as usize).copied().unwrap_or(Occasion::Request).into(),
            // Two searches can come within a millisecond, and their order matters.
            at_s: (record.at_ns.clamp(self.started_ns, self.until_ns).saturating_sub(self.job.started_ns) / 1000)
                as f64
                / 1e6,
            took_s: (record.took_ns / 1000) as f64 / 1e6,
            steps: record.steps,
            objects: record.objects,
            cut_short: record.cut_short != 0,
            has_optimizer: record.has_optimizer != 0,
            has_trainable_input: record.has_trainable_input != 0,
            found,
        }
    }
}

fn keeper(found: &read::Keeper) -> Keeper {
    let kind = KeeperKind::ALL.get(found.record.kind as usize).copied().unwrap_or(KeeperKind::Native);
    let text = Some(found.path.clone()).filter(|path| !path.is_empty());
    let (path, cycle) = if kind == KeeperKind::Garbage { (None, text) } else { (text, None) };
    Keeper {
        path,
        function: found.function.as_ref().map(|code| code.function.clone()).filter(|name| name != "<module>"),
        package: found.function.as_ref().and_then(|code| package_of(&code.file)).map(str::to_owned),
        kind: kind.into(),
        live_bytes: found.record.live_bytes,
        live_blocks: found.record.live_blocks,
        cycle,
    }
}

/// Largest first. None if there is no search.
pub fn of<'a>(searches: impl IntoIterator<Item = &'a Search>) -> Option<Vec<Keeper>> {
    let each =
        searches.into_iter().map(|search| search.found.iter().map(|kept| kept.keeper.clone()).collect::<Vec<_>>());
    let mut all = each.reduce(|all, more| [all, more].concat())?;
    all.sort_by(Keeper::largest_first);
    Some(all)
}
