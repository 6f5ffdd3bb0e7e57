//! Keeps what each site held in each stretch of the run in a fixed room, by merging neighbours as the run grows.
//!
//! A stretch has the same slot in every [`History`]. The table of [`Stretches`] says which slots are in use, and when
//! each stretch ended. A slot enters the table only once it is whole, so a kill at any instant leaves all of it
//! readable.

use super::mapping::Mapping;
use super::stats_file::StatsFile;
use crate::field;
use crate::layout::{Held, History, Id, Progress, Record, STRETCHES, Stretches, words};

/// The caller keeps it under the counter set's lock.
pub struct StretchWriter {
    mapping: Mapping,
    table: Id,
    other_sites: Id,
    /// Each slot with the number of allocations at its end, oldest first. The free ones follow.
    slots: [(usize, u64); STRETCHES],
    used: usize,
}

impl StretchWriter {
    pub fn new(stats: &StatsFile, counter_set: Id) -> Option<Self> {
        let other_sites = stats.append_with_tail(History { site: Id::NONE }, STRETCHES * words::<Held>())?;
        let table = stats.append_with_tail(Stretches { other_sites }, STRETCHES * words::<Progress>())?;
        stats.set(counter_set, field!(CounterSet.stretches), table);
        Some(Self {
            mapping: stats.mapping,
            table,
            other_sites,
            slots: core::array::from_fn(|slot| (slot, 0)),
            used: 0,
        })
    }

    /// In the stretches so far, the site held nothing.
    pub fn add_history(stats: &StatsFile, site: Id) -> Option<Id> {
        let history = stats.append_with_tail(History { site }, STRETCHES * words::<Held>())?;
        stats.set(site, field!(Site.history), history);
        Some(history)
    }

    /// Records a stretch that ends at `end`. `sites` has every history, each with what its site held in that stretch.
    /// `others` is the sum of the remaining sites.
    pub fn add(&mut self, end: Progress, sites: impl Iterator<Item = (Id, Held)> + Clone, others: Held) -> Option<()> {
        let sites = sites.chain([(self.other_sites, others)]);
        if self.used == STRETCHES {
            self.merge(end.allocs, sites.clone().map(|(history, _)| history))?;
        }
        let (slot, allocs) = self.slots.get_mut(self.used)?;
        *allocs = end.allocs;
        let slot = *slot;
        sites.for_each(|(history, held)| self.mapping.store(held_at(history, slot), held));
        self.mapping.rewrite(self.end_at(slot), end);
        self.used += 1;
        Some(())
    }

    /// Frees a slot. Recent stretches are left shorter than old ones, so that growth which began late still shows.
    fn merge(&mut self, allocs_now: u64, histories: impl Iterator<Item = Id>) -> Option<()> {
        let end_of = |index: usize| self.slots.get(index).map_or(0, |&(_, allocs)| allocs);
        let cost = |first: usize| {
            let start = end_of(first.wrapping_sub(1));
            let length = end_of(first + 1).saturating_sub(start) as f64;
            length * length / allocs_now.saturating_sub(start) as f64
        };
        let (first, _) = (0..STRETCHES - 1).map(|first| (first, cost(first))).min_by(|a, b| a.1.total_cmp(&b.1))?;
        let [(earlier, _), (later, _)] = *self.slots.get(first..)?.first_chunk()?;
        for history in histories {
            let [old, new]: [Held; 2] = [earlier, later].map(|slot| self.mapping.load(held_at(history, slot)));
            let extremes = [
                old.least_bytes.min(new.least_bytes),
                old.fewest_blocks.min(new.fewest_blocks),
                old.most_bytes.max(new.most_bytes),
            ];
            self.mapping.store(held_at(history, later), extremes);
        }
        self.mapping.store(self.end_at(earlier), 0u64);
        self.slots.get_mut(first..)?.rotate_left(1);
        self.used -= 1;
        Some(())
    }

    fn end_at(&self, slot: usize) -> usize {
        self.table.word() + Stretches::TAIL + slot * words::<Progress>()
    }
}

fn held_at(history: Id, slot: usize) -> usize {
    history.word() + History::TAIL + slot * words::<Held>()
}
