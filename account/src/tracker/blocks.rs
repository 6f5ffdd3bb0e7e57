//! Charges a block to its device, thread and site, and takes it off again.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, SeqCst};

use gpualloc_model::Layer;
use gpualloc_stats::field;
use gpualloc_stats::layout::{Note, Shaped};
use gpualloc_stats::write::Change;

use super::Tracker;
use crate::block::Facts;
use crate::rows::Site;
use crate::{Arena, Block, Booking, Caller, Key, Owner, Saver, Shape};

/// While it lasts, the driver may have freed blocks that are still in the ledger.
pub struct Ending(&'static AtomicU32);

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

impl Tracker<'_> {
    #[inline(never)]
    pub fn allocated(&self, caller: &impl Caller, key: Key, bytes: u64, booking: Booking) -> Option<()> {
        // Until an owner's end is counted, its blocks' addresses can already be someone else's.
        if self.process.ending.load(Acquire) != 0 {
            self.reclaim_at(key)?;
        }
        self.keep(key, self.charge(caller, bytes, booking)?)
    }

    #[cold]
    fn reclaim_at(&self, key: Key) -> Option<()> {
        self.take(key).map_or(Some(()), |ended| self.reclaim(ended))
    }

    /// Frees the block that has this key, if there is one.
    #[inline(never)]
    pub fn released(&self, key: Key) -> Option<()> {
        self.take(key).map_or(Some(()), |block| self.uncharge(block))
    }

    /// Takes a block out of the ledger and leaves it charged. [`freed`](Self::freed) or [`keep`](Self::keep) follows.
    #[inline(always)]
    pub fn take(&self, key: Key) -> Option<Block> {
        self.process.ledger.take(key)
    }

    /// Puts a block that is charged in the ledger.
    #[inline(always)]
    pub fn keep(&self, key: Key, block: Block) -> Option<()> {
        if self.process.ledger.add(key, block)? { Some(()) } else { self.displace(key, block) }
    }

    #[cold]
    fn displace(&self, key: Key, block: Block) -> Option<()> {
        let Some(stale) = self.process.ledger.replace(key, block)? else { return Some(()) };
        // A graph's addresses go when the graph does, which frees nothing.
        if self.process.counter_set_numbered(stale.counter_set.into())?.layer != Layer::Graph {
            self.process.stats.note(Note::UnseenFree, None);
        }
        self.freed(stale)
    }

    /// Counts a block that the caller keeps, since it has no single address.
    #[inline(always)]
    pub fn charge(&self, caller: &impl Caller, bytes: u64, booking: Booking) -> Option<Block> {
        let (process, bytes) = (self.process, bytes.min(Block::MAX_BYTES));
        self.thread.count_attempt();
        let counter_set = process.counter_set(booking.device, booking.layer)?;
        let (number, record) = self.identify();
        let now_ns = process.host.now_ns();

        let (row, mut state) = self.row(caller, counter_set, booking.label);
        let thread_row = counter_set.thread_row(&mut state, process.stats, number, record);
        let next_bytes = state.writer.totals().live_bytes.saturating_add(bytes);
        if booking.owner == Owner::STREAM_POOL {
            state.change_stream_pools(process.stats, |pools| pools.used_bytes += bytes);
        }
        let is_drivers_peak = booking.layer == Layer::Driver && next_bytes > state.writer.totals().peak_bytes;
        self.before_rise(counter_set, &mut state, next_bytes, booking);
        let live_bytes = counter_set.apply(&mut state, thread_row, row, Change::Alloc(bytes), now_ns)?;
        let (made_by, found) = (state.writer.changes(), state.rows.row(row)?);
        let site = state.rows.site_mut(found.site)?;
        if let Some(shape) = (bytes > site.largest_bytes).then(|| caller.shape()).flatten() {
            self.record_largest(site, shape, bytes);
        }
        let library = site.library;
        if state.writer.totals().allocs >= state.stretches.due_allocs {
            state.end_stretch(process);
        }
        drop(state);

        counter_set.tallies.iter().for_each(|tally| tally.raise_peak(live_bytes, now_ns));
        if is_drivers_peak {
            self.record_pools(counter_set);
        }
        if booking.estimated {
            process.stats.set(counter_set.record, field!(CounterSet.inexact), 1u64);
        }
        if self.thread.failure.get().is_some() {
            self.after_failure(counter_set, library, bytes);
        }
        Some(Block {
            bytes,
            made_by,
            savers: [Saver::NONE; 2],
            row,
            thread_row: thread_row.0 as u32,
            counter_set: counter_set.number as u16,
            owner: booking.owner,
            arena: Arena::NONE,
            facts: Facts::new(found.label.category(), booking.guessed, booking.phase.is_some()),
        })
    }

    /// Records the shape of a live block, where that was not known when the block was made.
    pub fn set_shape(&self, key: Key, shape: Shape) -> Option<()> {
        let block = self.find(key)?;
        let mut state = self.process.counter_set_numbered(block.counter_set.into())?.state.lock();
        let site = state.rows.row(block.row)?.site;
        let site = state.rows.site_mut(site).filter(|site| block.bytes > site.largest_bytes)?;
        self.record_largest(site, shape, block.bytes)
    }

    #[cold]
    fn record_largest(&self, site: &mut Site, shape: Shape, bytes: u64) -> Option<()> {
        self.process.stats.rewrite(site.record, field!(Site.largest), self.shaped(shape, bytes)?);
        site.largest_bytes = bytes;
        Some(())
    }

    pub(super) fn shaped(&self, shape: Shape, bytes: u64) -> Option<Shaped> {
        let dtype = self.process.names.text(shape.dtype.as_bytes())?;
        Some(Shaped { bytes, dtype, dimensions: shape.dimensions as u64, shape: shape.extents })
    }

    #[inline(never)]
    pub fn freed(&self, block: Block) -> Option<()> {
        self.uncharge(block)
    }

    #[inline(always)]
    fn uncharge(&self, block: Block) -> Option<()> {
        let (counter_set, now_ns) =
            (self.process.counter_set_numbered(block.counter_set.into())?, self.process.host.now_ns());
        let mut state = counter_set.state.lock();
        if block.owner == Owner::STREAM_POOL {
            state.change_stream_pools(self.process.stats, |pools| pools.used_bytes -= block.bytes);
        }
        counter_set.apply(&mut state, block.thread_row(), block.row, Change::Free(block.bytes), now_ns).map(drop)
    }

    /// Call it before a call that may end an owner, and keep the result until that end is counted.
    pub fn ending(&self) -> Ending {
        self.process.ending.fetch_add(1, SeqCst);
        Ending(&self.process.ending)
    }

    /// Its blocks stop counting as live, and count as reclaimed.
    pub fn owner_ended(&self, owner: Owner) {
        self.process.ledger.end_all(owner, |block| {
            self.reclaim(block);
        });
    }

    /// The program has tried to free a block when the driver had already shut down, so the block is no leak.
    pub fn freed_too_late(&self, key: Key) -> Option<()> {
        self.take(key.ended()).map_or(Some(()), |block| self.count_reclaimed(block, -(block.bytes as i64)))
    }

    fn reclaim(&self, block: Block) -> Option<()> {
        self.freed(block).and(self.count_reclaimed(block, block.bytes as i64))
    }

    fn count_reclaimed(&self, block: Block, change: i64) -> Option<()> {
        let counter_set = self.process.counter_set_numbered(block.counter_set.into())?;
        counter_set.state.lock().count_reclaimed(self.process.stats, block.row, change)
    }
}
