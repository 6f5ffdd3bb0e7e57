//! The figures that a program can read about itself.

use core::ffi::CStr;

use gpualloc_model::Category;
use gpualloc_stats::field;

use super::Tracker;
use crate::Ordinal;

/// Of one layer or one category.
pub struct Figure {
    pub name: &'static CStr,
    pub device: Option<Ordinal>,
    /// For a category, what it held at its layer's peak.
    pub peak_bytes: u64,
    pub live_bytes: u64,
}

impl Tracker<'_> {
    /// Each layer that has been used, followed by its categories if it has them. Those are of the same instant.
    pub fn figures(&self, mut each: impl FnMut(Figure)) {
        for counter_set in self.process.counter_sets() {
            let state = counter_set.state.lock();
            let (totals, categories) = (*state.writer.totals(), state.categories.as_ref());
            let categories =
                categories.map(|known| known.at_peak_bytes(totals.peak_bytes).into_iter().zip(known.live_bytes()));
            drop(state);
            let mut give = |name, (peak_bytes, live_bytes)| {
                each(Figure { name, device: counter_set.device, peak_bytes, live_bytes })
            };
            if totals.peak_bytes != 0 {
                give(counter_set.name, (totals.peak_bytes, totals.live_bytes));
            }
            for (category, bytes) in Category::ALL.into_iter().zip(categories.into_iter().flatten()) {
                give(category.c_name(), bytes);
            }
        }
    }

    /// On all devices, recovered or not.
    pub fn failures_so_far(&self) -> u64 {
        let devices = self.process.ordinals().filter_map(|ordinal| self.process.device(ordinal));
        devices.fold(0, |sum, device| sum.wrapping_add(self.process.stats.get(device.record, field!(Device.failures))))
    }
}
