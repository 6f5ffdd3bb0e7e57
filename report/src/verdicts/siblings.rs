//! What the job's other processes held on a card at some instant.

use std::cmp::Reverse;

use crate::format::{JoinedUsage, Layer, Usage};

/// Each with its context, as far as NVML showed that. Largest first.
pub fn siblings<'a>(usages: &[JoinedUsage<'a>], own: JoinedUsage, at_s: f64) -> Vec<(JoinedUsage<'a>, u64)> {
    let is_there = |other: &&JoinedUsage| {
        let (process, alive) = (other.process, other.process.ended_s.is_none_or(|ended_s| ended_s >= at_s));
        let same_card = (&process.host, &other.usage.uuid) == (&own.process.host, &own.usage.uuid);
        same_card && process.id != own.process.id && process.started_s <= at_s && alive
    };
    let held = |other: &JoinedUsage<'a>| {
        let context_bytes = other.usage.peak_bytes(&Layer::NVML).saturating_sub(other.usage.peak_bytes(&Layer::DRIVER));
        (*other, other.usage.held_at(&Layer::DRIVER, at_s).saturating_add(context_bytes))
    };
    let mut all: Vec<_> = usages.iter().filter(is_there).map(held).filter(|(_, bytes)| *bytes > 0).collect();
    all.sort_by_key(|(_, bytes)| Reverse(*bytes));
    all
}

impl Usage {
    /// The most that a layer held in the timeline's interval around that instant.
    fn held_at(&self, layer: &Layer, at_s: f64) -> u64 {
        let index = ((at_s - self.timeline.start_s) / self.timeline.interval_s) as usize;
        let values = self.timeline.layers.get(layer);
        values.and_then(|values| *values.get(index).or(values.last())?).unwrap_or(0)
    }
}
