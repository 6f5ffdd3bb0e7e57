//! Starts a search for keepers with the live blocks, and writes down what it has found, in a fixed room.

use alloc::vec::Vec;
use core::cmp::Reverse;

use gpualloc_model::{Category, KeeperKind, Layer, Occasion};
use gpualloc_stats::field;
use gpualloc_stats::layout::{Id, Keeper, KeeperShare, MAX_KEEPER_SHARES, MAX_KEEPERS, Search};
use gpualloc_stats::write::SlotWriter;

use super::Tracker;
use super::failures::Unsearched;
use crate::counter_set::CounterSet;
use crate::map::{Map, mix};
use crate::{Claim, Claims, Path, heap};

/// So many of a counter set's latest failures keep their searches.
const FAILURE_SLOTS: u64 = 4;
/// A framework that has allocated this often since a failure did without, and the error that it raises is another.
const MOST_ALLOCS_SINCE_FAILURE: u64 = 256;

#[derive(Default)]
pub struct Searches {
    slots: Map<SlotWriter>,
    revision: u64,
}

/// What the searcher knows of its paths.
pub trait PathNames {
    /// A keeper that has only its `path`, `function` and `role`. Paths that read the same give the same.
    fn name(&mut self, path: Path) -> Keeper;
}

impl Tracker<'_> {
    /// On all devices.
    pub fn live_bytes(&self, layer: Layer, category: Option<Category>) -> u64 {
        let of_set = |counter_set: &CounterSet| {
            let state = counter_set.state.lock();
            let in_category = |category| state.bytes_by_category().get(category as usize).copied().unwrap_or(0);
            category.map_or(state.writer.totals().live_bytes, in_category)
        };
        self.process.counter_sets().filter(|counter_set| counter_set.layer == layer).map(of_set).sum()
    }

    /// The layer's latest failure, if it has just happened and has not been searched.
    pub fn take_unsearched(&self, layer: Layer) -> Option<Unsearched> {
        let failure = self.process.failures.lock().unsearched.take_if(|failure| failure.layer == layer)?;
        let allocs = self.process.counter_set_numbered(failure.counter_set)?.state.lock().writer.totals().allocs;
        (allocs.saturating_sub(failure.record.progress.allocs) <= MOST_ALLOCS_SINCE_FAILURE).then_some(failure)
    }

    /// For a failure, only the blocks that were live on its device then.
    pub fn claims(&self, layer: Layer, failure: Option<&Unsearched>) -> Option<Claims> {
        let mut claims = Claims::default();
        for counter_set in self.searched(layer, failure) {
            let last_event = failure.map_or(u64::MAX, |failure| failure.event);
            let blocks = self.process.ledger.live_in_pools(|block| {
                usize::from(block.counter_set) == counter_set.number && block.made_by <= last_event
            })?;
            claims.all.try_reserve(blocks.len()).ok()?;
            let state = counter_set.state.lock();
            let with_site =
                blocks.into_iter().map(|(key, block)| (key, block, state.rows.site_of(block.row).unwrap_or_default()));
            claims.all.extend(with_site.map(|(key, block, site)| Claim {
                key,
                block,
                site,
                age: state.writer.changes().saturating_sub(block.made_by),
                run_backward: self.has_run_backward(site, block.savers[1].in_eval()),
                keeper: None,
                viewed_bytes: 0,
                from_earlier_step: false,
                unused_gradient_of: None,
                copy_of: None,
            }));
        }
        for (position, claim) in claims.all.iter().enumerate() {
            claims.positions.replace(claim.key.as_address(), position as u32)?;
        }
        Some(claims)
    }

    fn has_run_backward(&self, site: Id, in_eval: bool) -> bool {
        let (stats, field) = (self.process.stats, field!(Stack.run_backward) + usize::from(in_eval));
        // The program can scribble on the file, so what is read there is followed only within the records before it.
        let stack = Some(stats.get::<Id>(site, field!(Site.stack))).filter(|stack| (1..site.0).contains(&stack.0));
        stack.is_none_or(|stack| stats.get::<u64>(stack, field) != 0)
    }

    fn searched(&self, layer: Layer, failure: Option<&Unsearched>) -> impl Iterator<Item = &'static CounterSet> {
        let is_wanted = move |set: &&CounterSet| failure.is_none_or(|failure| failure.counter_set == set.number);
        self.process.counter_sets().filter(move |counter_set| counter_set.layer == layer).filter(is_wanted)
    }

    /// `search` has what is known of the search itself.
    pub fn record_search(
        &self,
        layer: Layer,
        failure: Option<&Unsearched>,
        search: Search,
        claims: &Claims,
        names: &mut dyn PathNames,
    ) -> Option<()> {
        for counter_set in self.searched(layer, failure) {
            let is_here = |claim: &&Claim| usize::from(claim.block.counter_set) == counter_set.number;
            let mut table = Table::of(claims.all.iter().filter(is_here), names)?;
            // C++ has freed its temporaries since a failure, and a polled pool has bytes that are in no block.
            let polled = || (layer == Layer::Jax).then(|| counter_set.state.lock().writer.totals().live_bytes);
            let live_bytes = failure.map(|failure| failure.record.live_bytes).or_else(polled).unwrap_or(0);
            let in_blocks = table.keepers.iter().map(|keeper| keeper.live_bytes).sum();
            table.row(KeeperKind::Native, Keeper::default())?.1.live_bytes += live_bytes.saturating_sub(in_blocks);
            let (keepers, shares) = table.largest()?;

            let failure = failure.map_or(0, |failure| failure.record.number);
            let slot = if failure == 0 { search.occasion } else { Occasion::Failure as u64 + failure % FAILURE_SLOTS };
            let mut searches = self.process.searches.lock();
            searches.revision += 1;
            let record = Search {
                revision: searches.revision,
                counter_set: counter_set.record,
                failure,
                steps: self.process.steps_ended(),
                keepers: keepers.len() as u64,
                shares: shares.len() as u64,
                ..search
            };
            let key = (counter_set.number as u64) << 8 | slot;
            searches.slots.add(key, SlotWriter::default())?;
            let tail = [bytemuck::cast_slice(&keepers), bytemuck::cast_slice(&shares)];
            searches.slots.get_mut(key)?.write(self.process.stats, record, &tail)?;
        }
        Some(())
    }

    /// The program has read or written the copy of weights that has this path.
    pub fn copy_used(&self, path: Id) {
        let (stats, field) = (self.process.stats, field!(Header.used_copies));
        let used: [Id; 16] = stats.get(Id::HEADER, field);
        if let Some(slot) = used.iter().position(|&known| known == path || known == Id::NONE) {
            stats.set(Id::HEADER, field + slot, path);
        }
    }
}

/// One device's claims, added up.
#[derive(Default)]
struct Table {
    keepers: Vec<Keeper>,
    positions: Map<usize>,
    shares: Map<KeeperShare>,
}

impl Table {
    fn of<'a>(claims: impl Iterator<Item = &'a Claim>, names: &mut dyn PathNames) -> Option<Self> {
        let mut table = Self::default();
        for claim in claims {
            let (bytes, kind) = (claim.block.bytes, claim.keeper.map_or(KeeperKind::Native, |keeper| keeper.kind));
            let named = claim.keeper.map(|keeper| names.name(keeper.path)).unwrap_or_default();
            let (position, keeper) = table.row(kind, named)?;
            (keeper.live_bytes, keeper.live_blocks) = (keeper.live_bytes + bytes, keeper.live_blocks + 1);
            keeper.earlier_step_bytes += if claim.from_earlier_step { bytes } else { 0 };
            keeper.unviewed_bytes +=
                if claim.keeper.is_some() && !claim.is_settled() { bytes - claim.viewed_bytes } else { 0 };
            if let Some((model, seen_at)) = claim.copy_of {
                keeper.copy_seen_at = seen_at;
                (keeper.copy_of, keeper.copy_bytes) = (names.name(model).path, keeper.copy_bytes + bytes);
            }
            if let Some(model) = claim.unused_gradient_of {
                table.row(KeeperKind::Variable, names.name(model))?.1.unused_gradient_bytes += bytes;
            }
            let in_eval = claim.block.savers[1].in_eval().into();
            let key = mix(position as u64, claim.site.0 << 33 | in_eval << 32);
            table
                .shares
                .add(key, KeeperShare { keeper: position as u64, site: claim.site, in_eval, bytes: 0, blocks: 0 })?;
            let share = table.shares.get_mut(key)?;
            (share.bytes, share.blocks) = (share.bytes + bytes, share.blocks + 1);
        }
        Some(table)
    }

    fn row(&mut self, kind: KeeperKind, named: Keeper) -> Option<(usize, &mut Keeper)> {
        let key = named.path.0 << 32 | named.function.0 << 2 | kind as u64;
        if self.positions.add(key, self.keepers.len())? {
            heap::push(&mut self.keepers, Keeper { kind: kind as u64, ..named })?;
        }
        let position = self.positions.get(key)?;
        Some((position, self.keepers.get_mut(position)?))
    }

    /// The smallest keepers become one variable that has no path, so that all still add up.
    fn largest(self) -> Option<(Vec<Keeper>, Vec<KeeperShare>)> {
        let mut order = heap::collect(self.keepers.into_iter().enumerate().filter(|(_, one)| one.live_bytes > 0))?;
        order.sort_unstable_by_key(|&(position, keeper)| (Reverse(keeper.live_bytes), position));
        let (shown, rest) = order.split_at_checked(MAX_KEEPERS - 1).unwrap_or((&order, &[]));
        let sum = |figure: fn(&Keeper) -> u64| rest.iter().map(|(_, keeper)| figure(keeper)).sum();
        let rest = Keeper {
            live_bytes: sum(|one| one.live_bytes),
            live_blocks: sum(|one| one.live_blocks),
            ..Keeper::default()
        };
        let keepers =
            heap::collect(shown.iter().map(|&(_, keeper)| keeper).chain((rest.live_bytes > 0).then_some(rest)))?;

        let mut shares = heap::collect(self.shares.values())?;
        shares.sort_unstable_by_key(|share| (Reverse(share.bytes), share.keeper, share.site.0));
        shares.truncate(MAX_KEEPER_SHARES);
        for share in &mut shares {
            let new_position = shown.iter().position(|&(position, _)| position as u64 == share.keeper);
            share.keeper = new_position.unwrap_or(shown.len()) as u64;
        }
        Some((keepers, shares))
    }
}
