//! Named stretches of the program, each with the most that was live while it was open.
//!
//! An event only keeps each counter set's highest value since the last boundary. Every boundary hands that to the open
//! regions.

use alloc::vec::Vec;

use gpualloc_model::Layer;
use gpualloc_stats::field;
use gpualloc_stats::layout::{Id, Region, RegionPeak};

use super::Tracker;
use crate::map::{Map, hash_bytes};
use crate::{Ordinal, heap};

const MAX_NAMES: usize = 4096;
const OTHER_NAMES: &[u8] = b"(other regions)";
const MAX_OPEN: usize = 4096;

#[derive(Default)]
pub struct Regions {
    by_name: Map<Id>,
    /// By region and counter set.
    rows: Map<Id>,
    open: Vec<Open>,
}

struct Open {
    handle: u64,
    record: Id,
    /// By counter set number.
    peaks: Map<(usize, u64)>,
}

impl Tracker<'_> {
    /// Gives a handle, or 0 if too many are open.
    pub fn begin_region(&self, name: &[u8]) -> Option<u64> {
        let now_ns = self.process.host.precise_ns();
        let (stats, mut regions) = (self.process.stats, self.process.regions.lock());
        if regions.open.len() == MAX_OPEN {
            return Some(0);
        }
        self.close_windows(&mut regions)?;
        let room = regions.by_name.len() < MAX_NAMES || regions.by_name.get(hash_bytes(name)).is_some();
        let name = if room { name } else { OTHER_NAMES };
        let make = || stats.append(Region { name: stats.text(name)?, count: 0 });
        let record = regions.by_name.get_or_make(hash_bytes(name), make)?;
        stats.set(record, field!(Region.count), stats.get::<u64>(record, field!(Region.count)).wrapping_add(1));
        // From the clock, so that a handle from before a fork names nothing in the child.
        let handle = now_ns.max(regions.open.last().map_or(0, |last| last.handle) + 1);
        heap::push(&mut regions.open, Open { handle, record, peaks: Map::default() })?;
        Some(handle)
    }

    /// Gives each of an open region's peaks so far to `each`, followed by what is live.
    pub fn read_region(
        &self,
        handle: u64,
        end: bool,
        mut each: impl FnMut(Layer, Option<Ordinal>, u64, u64),
    ) -> Option<()> {
        let mut regions = self.process.regions.lock();
        self.close_windows(&mut regions)?;
        let Some(position) = regions.open.iter().rposition(|open| open.handle == handle) else { return Some(()) };
        for (number, peak_bytes) in regions.open.get(position)?.peaks.values() {
            let counter_set = self.process.counter_set_numbered(number)?;
            let live_bytes = counter_set.state.lock().writer.totals().live_bytes;
            each(counter_set.layer, counter_set.device, peak_bytes.max(live_bytes), live_bytes);
        }
        if end {
            regions.open.remove(position);
        }
        Some(())
    }

    /// Records the peaks of regions that the program will never end.
    pub fn settle_regions(&self) -> Option<()> {
        let mut regions = self.process.regions.lock();
        if regions.open.is_empty() { Some(()) } else { self.close_windows(&mut regions) }
    }

    fn close_windows(&self, Regions { rows, open, .. }: &mut Regions) -> Option<()> {
        let stats = self.process.stats;
        for counter_set in self.process.counter_sets() {
            let mut state = counter_set.state.lock();
            let live_bytes = state.writer.totals().live_bytes;
            let highest = core::mem::replace(&mut state.window_bytes, live_bytes);
            drop(state);
            for region in open.iter_mut() {
                if region.peaks.get(counter_set.number as u64).is_some_and(|(_, peak_bytes)| peak_bytes >= highest) {
                    continue;
                }
                region.peaks.replace(counter_set.number as u64, (counter_set.number, highest))?;
                let make = || {
                    stats.append(RegionPeak { region: region.record, counter_set: counter_set.record, peak_bytes: 0 })
                };
                let row = rows.get_or_make(region.record.0 << 32 | counter_set.record.0, make)?;
                let field = field!(RegionPeak.peak_bytes);
                stats.set(row, field, highest.max(stats.get(row, field)));
            }
        }
        Some(())
    }
}
