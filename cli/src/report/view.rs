//! Questions that several outputs ask of a report.

use std::collections::HashMap;

use super::{Counter, Device, Exit, Layer, Process, Report, Usage};

/// A sum that cannot overflow: a report's numbers may have been scribbled on or edited.
pub fn total(bytes: impl IntoIterator<Item = u64>) -> u64 {
    bytes.into_iter().fold(0, u64::saturating_add)
}

/// A usage, with the process and the device that it joins.
#[derive(Clone, Copy)]
pub struct Placed<'a> {
    pub process: &'a Process,
    pub usage: &'a Usage,
    pub device: Option<&'a Device>,
}

impl Report {
    /// Every process's usage of every device.
    pub fn usages(&self) -> Vec<Placed<'_>> {
        let devices: HashMap<_, _> = self.devices.iter().map(|device| ((&device.host, &device.uuid), device)).collect();
        let pairs = self.processes.iter().flat_map(|process| process.devices.iter().map(move |usage| (process, usage)));
        pairs
            .map(|(process, usage)| Placed {
                process,
                usage,
                device: devices.get(&(&process.host, &usage.uuid)).copied(),
            })
            .collect()
    }

    pub fn succeeded(&self) -> bool {
        self.exit == Some(Exit { code: Some(0), signal: None })
    }
}

impl Usage {
    pub fn peak_bytes(&self, layer: &Layer) -> u64 {
        self.layers.get(layer).map_or(0, |counter| counter.peak_bytes)
    }

    /// The layer that says most about what the program needs: its largest framework, else `driver`, else any that
    /// the program allocated in. None where it only has a context.
    pub fn main_layer(&self) -> Option<(&Layer, &Counter)> {
        let allocated = self.layers.iter().filter(|(layer, counter)| **layer != Layer::NVML && counter.peak_bytes > 0);
        allocated.max_by_key(|(layer, counter)| (layer.is_framework(), **layer == Layer::DRIVER, counter.peak_bytes))
    }
}
