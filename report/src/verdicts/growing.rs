//! The growth that is large enough to speak of.

use std::cmp::Reverse;

use super::growth::NOTABLE_BYTES;
use crate::format::{Growth, JoinedUsage, Layer, Process, Report, total};

/// Growth of less than this part of a layer's peak is not worth a warning.
const NOTABLE_PART: u64 = 200;

/// One layer of one process on one device.
pub struct Growing<'a> {
    pub process: &'a Process,
    /// None for host memory.
    pub joined: Option<JoinedUsage<'a>>,
    pub layer: &'a Layer,
    /// Largest first. There is at least one.
    pub lines: Vec<&'a Growth>,
}

impl Growing<'_> {
    pub fn grown_bytes(&self) -> u64 {
        total(self.lines.iter().map(|line| line.grown_bytes))
    }
}

pub fn is_notable(grown_bytes: u64, peak_bytes: u64) -> bool {
    grown_bytes >= NOTABLE_BYTES.max(peak_bytes / NOTABLE_PART)
}

/// Largest first.
pub fn growing(report: &Report) -> Vec<Growing<'_>> {
    let on_devices = report.usages().into_iter().map(|at| (at.process, Some(at), &at.usage.layers, &at.usage.growth));
    let on_hosts = report.processes.iter().map(|process| (process, None, &process.layers, &process.growth));
    let mut all = Vec::new();
    for (process, joined, layers, growth) in on_devices.chain(on_hosts) {
        for (layer, counter) in layers {
            let lines = growth.iter().filter(|line| line.layer == *layer).collect();
            let growing = Growing { process, joined, layer, lines };
            if is_notable(growing.grown_bytes(), counter.peak_bytes) {
                all.push(growing);
            }
        }
    }
    all.sort_by_key(|growing| Reverse(growing.grown_bytes()));
    all
}
