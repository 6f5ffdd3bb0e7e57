//! The growth that is large enough to speak of.

use std::cmp::Reverse;

use crate::format::{Growth, Layer, Placed, Process, Report, total};
use crate::sorting::Sort;

/// A list of losses gains a few hundred bytes a step for ever, and does no harm.
const NOTABLE_BYTES: u64 = 256 << 10;
const NOTABLE_PART: u64 = 200;

/// One layer of one process on one device.
pub struct Growing<'a> {
    pub process: &'a Process,
    /// None for host memory.
    pub placed: Option<Placed<'a>>,
    pub layer: &'a Layer,
    /// Largest first. There is at least one.
    pub lines: Vec<&'a Growth>,
}

impl Growing<'_> {
    pub fn grown_bytes(&self) -> u64 {
        total(self.lines.iter().map(|line| line.grown_bytes))
    }
}

/// Largest first.
pub fn growing(report: &Report) -> Vec<Growing<'_>> {
    let on_devices = report.usages().into_iter().map(|at| (at.process, Some(at), &at.usage.layers, &at.usage.growth));
    let on_hosts = report.processes.iter().map(|process| (process, None, &process.layers, &process.growth));
    let mut all = Vec::new();
    for (process, placed, layers, growth) in on_devices.chain(on_hosts) {
        for (layer, counter) in layers {
            let lines = growth.iter().filter(|line| line.layer == *layer).collect();
            let growing = Growing { process, placed, layer, lines };
            if growing.grown_bytes() >= NOTABLE_BYTES.max(counter.peak_bytes / NOTABLE_PART) {
                all.push(growing);
            }
        }
    }
    all.order_by_key(|growing| Reverse(growing.grown_bytes()));
    all
}
