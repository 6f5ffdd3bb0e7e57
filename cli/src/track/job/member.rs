//! A process of the job whose stats file is still being watched.

use std::collections::BTreeMap;
use std::{fs, io};

use gpualloc_report::{Layer, Uuid};
use gpualloc_stats::layout::{Kept, Note};
use gpualloc_stats::read::{Device, Snapshot, StatsReader};

use super::sampler::Readings;
use super::samples::Samples;
use super::untracked::Untracked;

pub struct Member {
    pub file: io::Result<StatsReader>,
    /// As last polled. It stands in if the stats file can no longer be read.
    pub totals: Option<Snapshot>,
    pub samples: BTreeMap<Uuid, Samples>,
    /// Resident host memory when last seen, and its peak.
    pub resident_bytes: Option<(u64, u64)>,
}

impl Member {
    pub fn new(file: io::Result<StatsReader>) -> Self {
        Self { file, totals: None, samples: BTreeMap::new(), resident_bytes: None }
    }

    pub fn has_ended(&self) -> bool {
        self.file.as_ref().map_or(true, StatsReader::has_ended)
    }

    pub fn read(&self, detail: Detail) -> io::Result<Snapshot> {
        let file = self.file.as_ref().map_err(|error| io::Error::new(error.kind(), error.to_string()))?;
        if detail == Detail::Totals { file.totals() } else { file.snapshot() }
    }

    pub fn poll(&mut self) {
        self.totals = self.read(Detail::Totals).ok().or(self.totals.take());
        let resident_bytes = self.totals.as_ref().and_then(|totals| resident_bytes(totals.header.pid as u32));
        // After its end, the PID may be another program's.
        if !self.has_ended() {
            self.resident_bytes = self.resident_bytes_after(resident_bytes);
        }
    }

    /// Host memory, given a newer reading of it. Where the kernel keeps no peak, the highest reading stands for it.
    pub fn resident_bytes_after(&self, newer: Option<(u64, u64)>) -> Option<(u64, u64)> {
        let peak_bytes = self.resident_bytes.map_or(0, |(_, peak)| peak);
        newer.map(|(now, peak)| (now, peak.max(peak_bytes))).or(self.resident_bytes)
    }

    /// Whether, as last polled, it holds more than at its last sample or has failed to allocate since.
    pub fn has_risen(&self) -> bool {
        self.totals.iter().flat_map(|totals| &totals.devices).any(|device| {
            let sampled_at = self.samples.get(&uuid(device)).and_then(|samples| samples.sampled_at);
            sampled_at.is_none_or(|then| rising_figures(device).into_iter().zip(then).any(|(now, then)| now > then))
        })
    }

    /// The version of its Python, if the tracker has said that it cannot read that one.
    pub fn unknown_python(&self) -> Option<&String> {
        self.totals.as_ref()?.notes.iter().find(|(note, _)| *note == Note::UnknownPython).map(|(_, version)| version)
    }

    /// Its driver bytes on each card, as last polled.
    pub fn driver_bytes(&self) -> impl Iterator<Item = (Uuid, u64)> {
        let devices = self.totals.iter().flat_map(|totals| &totals.devices);
        devices.map(|device| (uuid(device), driver_state(device).live_bytes))
    }

    /// Takes what NVML has said since the last poll.
    pub fn note(&mut self, readings: &Readings, at_ns: u64, untracked: &mut Untracked) {
        let Some(before) = self.totals.as_ref().filter(|_| !readings.is_empty()) else { return };
        let (after, running) = (self.read(Detail::Totals).unwrap_or_default(), !self.has_ended());
        for device in &before.devices {
            let uuid = uuid(device);
            let Some(reading) = readings.get(&uuid) else { continue };
            let samples = self.samples.entry(uuid).or_default();
            samples.shares_host_memory = reading.shares_host_memory;
            let (was, is) = (
                driver_state(device),
                after.devices.iter().find(|same| same.record.uuid == device.record.uuid).map(driver_state),
            );
            let least_bytes = is.map_or(0, |is| is.live_bytes.min(was.live_bytes));
            let listed = reading.local.iter().find(|process| process.pid == before.header.pid as u32);
            if running && least_bytes > 0 {
                untracked.note_listed(listed.is_some());
            }
            if is == Some(was) {
                samples.sampled_at = Some(rising_figures(device));
            }
            let listed_bytes = listed.and_then(|process| process.used_bytes);
            let own_bytes = listed_bytes.filter(|&bytes| running && bytes >= least_bytes);
            if let Some(bytes) = own_bytes {
                samples.add(at_ns, bytes);
                if is == Some(was) {
                    samples.add_unattributed(at_ns, bytes, least_bytes, was.kept);
                }
            }
            if let Some(all_bytes) = reading.all_bytes.filter(|_| own_bytes.is_some() || !running) {
                samples.others.add(at_ns, 0, all_bytes.saturating_sub(listed_bytes.unwrap_or(0)));
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
struct DriverState {
    live_bytes: u64,
    events: u64,
    /// By stream-ordered pools.
    kept: Kept,
}

fn driver_state(device: &Device) -> DriverState {
    let driver = device.counter_set(Layer::DRIVER.name());
    let (totals, kept) = driver.map(|counter_set| (counter_set.totals, counter_set.record.kept)).unwrap_or_default();
    DriverState { live_bytes: totals.live_bytes, events: totals.allocs.wrapping_add(totals.frees), kept }
}

fn rising_figures(device: &Device) -> [u64; 3] {
    let totals = device.counter_set(Layer::DRIVER.name()).map(|counter_set| counter_set.totals).unwrap_or_default();
    [totals.live_bytes, totals.peak_bytes, device.record.failures]
}

fn resident_bytes(pid: u32) -> Option<(u64, u64)> {
    gpualloc_stats::status::resident_bytes(&fs::read(format!("/proc/{pid}/status")).ok()?)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// Processes and their layers.
    Totals,
    Everything,
    /// The totals, and the categories of running processes. It reads whole stats files, but names no frames.
    Categories,
}

/// As NVML spells it. The driver gives only the bytes, and names a slice such as "NVIDIA A100 MIG 1g.5gb".
pub fn uuid(device: &Device) -> Uuid {
    let hex = format!("{:032x}", u128::from_be_bytes(device.record.uuid));
    let kind = if device.name.contains(" MIG ") { "MIG" } else { "GPU" };
    Uuid([kind, &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"))
}
