//! What is particular to a layer that is a pool: its own figures, and the memory beneath it at its peak.

use gpualloc_model::{Category, Layer};
use gpualloc_stats::field;
use gpualloc_stats::layout::{CATEGORIES, ParentUsage, PoolUse, UNKNOWN};
use gpualloc_stats::write::Change;

use super::Tracker;
use crate::counter_set::{CounterSet, State};
use crate::rows::Rows;
use crate::{Booking, PoolSizes};

impl Tracker<'_> {
    /// Takes a pool's word for a peak that threads reached between two of its events.
    pub fn raise_peak(&self, booking: Booking, peak_bytes: u64) -> Option<()> {
        let (counter_set, now_ns) =
            (self.process.counter_set(booking.device, booking.layer)?, self.process.host.now_ns());
        let mut state = counter_set.state.lock();
        let totals = *state.writer.totals();
        if peak_bytes > totals.peak_bytes {
            self.before_rise(counter_set, &mut state, peak_bytes, booking);
            let spike = Change::Spike(peak_bytes.saturating_sub(totals.live_bytes));
            counter_set.apply(&mut state, counter_set.other_threads, Rows::OTHER, spike, now_ns)?;
            state.window_bytes = peak_bytes;
        }
        Some(())
    }

    pub fn has_counted(&self, booking: Booking) -> bool {
        self.process.existing_counter_set(booking.device, booking.layer).is_some()
    }

    pub fn set_limit(&self, booking: Booking, limit_bytes: u64) -> Option<()> {
        let counter_set = self.process.counter_set(booking.device, booking.layer)?;
        self.process.stats.set(counter_set.record, field!(CounterSet.limit_bytes), limit_bytes);
        Some(())
    }

    pub fn set_pool_use(&self, booking: Booking, pool_use: PoolUse) -> Option<()> {
        let counter_set = self.process.counter_set(booking.device, booking.layer)?;
        self.process.stats.set(counter_set.record, field!(CounterSet.pool_use), pool_use);
        Some(())
    }

    /// For the driver's layer on a device.
    pub fn set_stream_pools(&self, booking: Booking, sizes: PoolSizes) -> Option<()> {
        let mut state = self.process.counter_set(booking.device, booking.layer)?.state.lock();
        state.change_stream_pools(self.process.stats, |pools| pools.sizes = sizes);
        Some(())
    }

    /// If the peak is about to rise, records the step, and for a pool what lies beneath it.
    #[inline(always)]
    pub(super) fn before_rise(&self, counter_set: &CounterSet, state: &mut State, bytes: u64, booking: Booking) {
        if bytes > state.writer.totals().peak_bytes {
            self.record_peak(counter_set, state, bytes, booking);
        }
    }

    /// The driver's layer has reached a new peak. Its lock must be free, since a pool's comes first.
    #[cold]
    pub(super) fn record_pools(&self, driver: &CounterSet) {
        let layers = Layer::ALL.into_iter().take_while(|layer| *layer < Layer::FirstNamed);
        let pools = layers.filter_map(|layer| self.process.existing_counter_set(driver.device, layer));
        let add = |a: [u64; CATEGORIES], b: [u64; CATEGORIES]| {
            let mut sums = a.into_iter().zip(b).map(|(a, b)| a.saturating_add(b));
            core::array::from_fn(|_| sums.next().unwrap_or(0))
        };
        let in_use = |pool: &CounterSet| {
            let state = pool.state.lock();
            let all_other =
                || Category::ALL.map(|one| u64::from(one == Category::Other) * state.writer.totals().live_bytes);
            if state.categories.is_some() { state.bytes_by_category() } else { all_other() }
        };
        if let Some(bytes) = pools.map(in_use).reduce(add) {
            self.process.stats.set(driver.record, field!(CounterSet.pools_at_peak), bytes);
        }
    }

    #[cold]
    fn record_peak(&self, counter_set: &CounterSet, state: &mut State, from_peak: u64, booking: Booking) -> Option<()> {
        self.process.stats.set(counter_set.record, field!(CounterSet.peak_moment), self.process.moment(booking.phase));
        if !counter_set.layer.is_pool() {
            let kept = state.stream_pools.kept(booking.pool_bytes);
            self.process.stats.set(counter_set.record, field!(CounterSet.kept_at_peak), kept);
        }
        let parent = self.process.existing_counter_set(counter_set.device, counter_set.layer.parent()?)?.state.lock();
        let version = Some((parent.writer.changes(), booking.pool_bytes));
        if core::mem::replace(&mut state.parent_usage_of, version) != version {
            let pool_bytes = booking.pool_bytes.unwrap_or(UNKNOWN);
            state.writer.set_parent_usage(ParentUsage { from_peak, pool_bytes, ..parent.as_parent_usage() });
        }
        Some(())
    }
}
