//! The process's clients, and the way from their counters to the layer.

use alloc::vec::Vec;
use core::cmp::Reverse;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use gpualloc_account::map::Map;
use gpualloc_account::{Booking, Chargeable, Ordinal, Tracker, heap};
use gpualloc_model::Layer;
use gpualloc_stats::layout::Note;
use gpualloc_stats::write::{Lock, Reading};

use super::executables::Executable;
use super::origin::Title;
use super::pjrt::{Api, Stats};
use crate::process::{self, PerProcess, fork_gate};

/// XLA's own pool hands out multiples of this.
const POOL_UNIT_BYTES: u64 = 256;

static CLIENTS: PerProcess<Clients> = PerProcess::new();
static PEAKS: AtomicU64 = AtomicU64::new(0);

/// How often a peak has risen, on any device. With it a call can tell whether one rose while it ran.
pub fn peaks_so_far() -> u64 {
    PEAKS.load(Relaxed)
}

/// The lock is held from a reading until all that goes with it is counted, and so that no client is destroyed
/// meanwhile.
#[derive(Default)]
pub struct Clients(Lock<(State, Map<Option<Executable>>)>);

#[derive(Default)]
pub struct State {
    devices: Vec<Device>,
}

struct Device {
    client: u64,
    handle: u64,
    ordinal: Ordinal,
    /// What [`peaks_so_far`] became when this device's last rose.
    last_peak: u64,
}

impl Clients {
    /// A forked child has no clients, so it never waits on a lock that it inherited.
    pub fn with<T>(tracker: &Tracker, work: impl FnOnce(&mut State) -> Option<T>) -> Option<T> {
        fork_gate::without_fork(|| work(&mut CLIENTS.of(tracker)?.0.lock().0))
    }

    /// Does nothing for an executable that cannot be learnt, whose memory then counts as the rest.
    pub fn with_executable(
        tracker: &Tracker,
        loaded: u64,
        learn: impl FnOnce() -> Option<Executable>,
        work: impl FnOnce(&mut State, &Executable) -> Option<()>,
    ) -> Option<()> {
        let Self(lock) = CLIENTS.of(tracker)?;
        // Learning can take long for a large program, so it is done outside the lock.
        if lock.lock().1.get_mut(loaded).is_none_or(|known| known.as_ref().is_some_and(|known| known.has_failed)) {
            let learnt = learn();
            lock.lock().1.replace(loaded, learnt)?;
        }
        fork_gate::without_fork(|| {
            let (state, executables) = &mut *lock.lock();
            executables.get_mut(loaded)?.as_ref().map_or(Some(()), |executable| work(state, executable))
        })
    }

    pub fn forget_executable(tracker: &Tracker, loaded: u64) -> Option<()> {
        CLIENTS.of(tracker)?.0.lock().1.remove(loaded);
        Some(())
    }
}

impl State {
    pub fn add(&mut self, api: Api, client: u64) -> Option<()> {
        let mut devices = api.devices(client).map(|(handle, ordinal)| Device { client, handle, ordinal, last_peak: 0 });
        devices.try_for_each(|device| heap::push(&mut self.devices, device))
    }

    /// Removes one client, or all. Gives whether any is left.
    pub fn remove(&mut self, client: Option<u64>) -> bool {
        self.devices.retain(|device| client.is_some_and(|client| client != device.client));
        !self.devices.is_empty()
    }

    /// None if the allocator keeps none.
    pub fn figures_for(&mut self, api: Api, handle: u64) -> Option<Figures<'_>> {
        self.figures(api, self.devices.iter().find(|device| device.handle == handle)?.ordinal)
    }

    fn figures(&mut self, api: Api, ordinal: Ordinal) -> Option<Figures<'_>> {
        let each = self.devices.iter().filter(|device| device.ordinal == ordinal);
        // `clear_backends` can leave two clients on one device.
        let stats = each.filter_map(|device| api.stats(device.handle)).reduce(|old, new| Stats {
            live_bytes: old.live_bytes.saturating_add(new.live_bytes),
            peak_bytes: old.peak_bytes.max(new.peak_bytes),
            allocs: old.allocs.saturating_add(new.allocs),
            pool_bytes: old.pool_bytes.zip(new.pool_bytes).map(|(old, new)| old.saturating_add(new)),
            ..new
        })?;
        let last_peak = &mut self.devices.iter_mut().find(|device| device.ordinal == ordinal)?.last_peak;
        Some(Figures {
            booking: Booking { pool_bytes: stats.pool_bytes, ..Booking::on(ordinal, Layer::Jax) },
            stats,
            last_peak,
        })
    }

    /// Among all devices, or the one that is named.
    pub fn fullest(&self, api: Api, named: Option<Ordinal>) -> Option<(Ordinal, Stats)> {
        let possible = self.devices.iter().filter(|device| named.is_none_or(|named| named == device.ordinal));
        let each = possible.filter_map(|device| Some((device.ordinal, api.stats(device.handle)?)));
        each.min_by_key(|(_, stats)| Reverse((stats.peak_bytes, stats.live_bytes)))
    }
}

/// One device's counters, just read.
pub struct Figures<'a> {
    pub booking: Booking,
    stats: Stats,
    last_peak: &'a mut u64,
}

impl Figures<'_> {
    /// What the pool counts for a request. One that is the driver's gives no size of its own, and counts what was
    /// asked.
    pub fn in_pool(&self, bytes: u64) -> u64 {
        let unit = if self.stats.pool_bytes.is_some() { POOL_UNIT_BYTES } else { 1 };
        bytes.saturating_add(unit - 1) & !(unit - 1)
    }

    /// Leaves out the blocks that are about to be charged.
    pub fn publish(&mut self, tracker: &Tracker, coming_bytes: u64) -> Option<Chargeable> {
        let Stats { live_bytes, peak_bytes, allocs, limit_bytes, .. } = self.stats;
        let chargeable =
            tracker.observed(&Title::REST, self.booking, Reading { live_bytes, peak_bytes, allocs }, coming_bytes)?;
        if chargeable.peak_rose {
            *self.last_peak = PEAKS.fetch_add(1, Relaxed) + 1;
            tracker.set_limit(self.booking, limit_bytes.unwrap_or(0))?;
        }
        Some(chargeable)
    }

    pub fn peak_rose_since(&self, peaks_so_far: u64) -> bool {
        *self.last_peak > peaks_so_far
    }
}

/// Brings the layer up to date.
pub fn poll() {
    let Some(api) = Api::real() else { return };
    let poll_device = |tracker: &Tracker, state: &mut State, ordinal| {
        let is_known = state.devices.iter().any(|device| device.ordinal == ordinal);
        match state.figures(api, ordinal) {
            Some(mut figures) if figures.stats.peak_bytes != 0 || tracker.has_counted(figures.booking) => {
                figures.publish(tracker, 0)?;
            }
            None if is_known => tracker.process.stats.note(Note::NoFrameworkStats, Some(Layer::Jax.name().as_bytes())),
            _ => {}
        }
        Some(())
    };
    process::update(|tracker| {
        Clients::with(tracker, |state| tracker.process.ordinals().try_for_each(|one| poll_device(tracker, state, one)))
    });
}
