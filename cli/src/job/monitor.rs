//! Watches a job's processes come and go, and makes its report at any time.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;
use std::time::Duration;

use gpualloc_stats::read::SegmentFile;

use super::convert::{self, Entry, Source};
use super::member::Member;
use super::sampler::Sampler;
use super::symbols::Symbols;
use super::{Description, Folder, clock};
use crate::report::{Counter, Device, Exit, FORMAT, Layer, Report, Uuid, VERSION, Warning};
use crate::simulate::Machine;

/// Polls are spaced so that they take at most this share of a core.
const IDLE_PER_BUSY: u32 = 500;
const POLL_EVERY: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(5)];

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// Processes and their layers.
    Totals,
    Everything,
}

pub struct Monitor {
    description: Description,
    /// None if the job runs untracked.
    folder: Option<Arc<Folder>>,
    machine: Option<Machine>,
    /// An onlooker has none, and leaves the folder as it is.
    sampler: Option<Sampler>,
    symbols: Symbols,
    /// By the name of the segment.
    running: BTreeMap<String, Member>,
    ended: BTreeMap<String, Entry>,
    nvml_indexes: BTreeMap<Uuid, u32>,
    /// Reasons why the job is incomplete.
    gaps: Vec<Warning>,
}

impl Monitor {
    pub fn new(description: Description, folder: Option<Arc<Folder>>, machine: Option<Machine>) -> Self {
        Self {
            description,
            folder,
            sampler: Some(Sampler::new(machine.clone())),
            machine,
            symbols: Symbols::default(),
            running: BTreeMap::new(),
            ended: BTreeMap::new(),
            nvml_indexes: BTreeMap::new(),
            gaps: Vec::new(),
        }
    }

    pub(super) fn onlooker(description: Description, folder: Arc<Folder>) -> Self {
        Self { sampler: None, ..Self::new(description, Some(folder), None) }
    }

    pub fn mark_incomplete(&mut self, reason: Warning) {
        self.gaps.push(reason);
    }

    /// Finds new processes, samples NVML and absorbs those that have ended. Gives how long to wait for the next poll.
    pub fn poll(&mut self) -> Duration {
        let began = clock::cpu_time();
        let Some(folder) = self.folder.clone() else { return POLL_EVERY[1] };
        for name in folder.segment_names().filter(|name| !self.ended.contains_key(name)) {
            self.running.entry(name).or_insert_with_key(|name| Member::new(SegmentFile::open(&folder.file(name))));
        }
        self.running.values_mut().for_each(Member::poll);
        let Some(sampler) = &mut self.sampler else { return POLL_EVERY[1] };

        let readings =
            sampler.read(self.running.values().flat_map(Member::driver_bytes).map(|(uuid, _)| uuid).collect());
        let now_ns = clock::now_ns();
        self.running.values_mut().for_each(|member| member.note(&readings, now_ns));
        self.nvml_indexes.extend(readings.into_iter().filter_map(|(uuid, reading)| Some((uuid, reading.index?))));
        let pause = ((clock::cpu_time() - began) * IDLE_PER_BUSY).clamp(POLL_EVERY[0], POLL_EVERY[1]);

        let ended: Vec<_> =
            self.running.iter().filter(|(_, member)| member.has_ended()).map(|(name, _)| name.clone()).collect();
        for name in ended {
            let entry = self.entry(&name, Detail::Everything);
            self.running.remove(&name);
            let _ = fs::remove_file(folder.file(&name));
            self.ended.insert(name, entry);
        }
        pause
    }

    pub fn any_running(&self) -> bool {
        self.running.values().any(|member| !member.has_ended())
    }

    /// For each card, once for each running process, as last polled.
    pub fn driver_bytes(&self) -> Vec<(Uuid, u64)> {
        self.running.values().flat_map(Member::driver_bytes).collect()
    }

    fn entry(&mut self, name: &str, detail: Detail) -> Entry {
        let (member, job, machine) = (&self.running[name], &self.description, self.machine.as_ref());
        convert::entry(&Source { name, member, job, machine }, detail, &mut self.symbols)
    }

    /// `exit` is None while the job runs.
    pub fn report(&mut self, detail: Detail, exit: Option<Exit>) -> Report {
        self.poll();
        let names: Vec<String> = self.running.keys().cloned().collect();
        let mut entries: Vec<Entry> = names.iter().map(|name| self.entry(name, detail)).collect();
        entries.extend(self.ended.values().map(|entry| entry.copy(detail)));
        entries.sort_by_key(|entry| entry.order);

        let job = &self.description;
        let mut report = Report {
            format: FORMAT.into(),
            version: VERSION,
            run_id: Some(job.run_id.clone()),
            command: job.command.clone(),
            host: job.host.clone(),
            started_at: job.started_at,
            duration_s: job.seconds(clock::now_ns()),
            simulated: job.simulated,
            exit,
            warnings: self.gaps.clone(),
            devices: self.devices(&entries),
            ..Report::default()
        };
        if self.folder.as_ref().is_some_and(|folder| !folder.is_whole()) {
            report.warnings.push(convert::state_lost());
        }
        report.complete = report.warnings.is_empty() && entries.iter().all(|entry| entry.complete);
        for entry in entries {
            report.warnings.extend(entry.warnings);
            report.processes.extend(entry.process);
        }
        report.warnings.extend(convert::about_job(&report));
        report
    }

    fn devices(&self, entries: &[Entry]) -> Vec<Device> {
        let mut devices: Vec<(Device, [u8; 16])> = Vec::new();
        for (device, raw) in entries.iter().flat_map(|entry| &entry.devices) {
            if devices.iter().all(|(known, _)| known.uuid != device.uuid) {
                devices.push((
                    Device { nvml_index: self.nvml_indexes.get(&device.uuid).copied(), ..device.clone() },
                    *raw,
                ));
            }
        }
        for (device, raw) in &mut devices {
            let own = entries.iter().filter_map(|entry| entry.process.as_ref()).flat_map(|process| {
                let usages = process.devices.iter().filter(|usage| usage.uuid == device.uuid);
                usages.filter_map(|usage| Some((process.running, usage.layers.get(&Layer::DRIVER)?)))
            });
            let Some(mut sum) = own.map(as_share_of_job).reduce(add_shares) else { continue };
            let tally = self.folder.as_ref().and_then(|folder| folder.tally_peak(*raw));
            if let Some((bytes, at_ns)) = tally.filter(|&(bytes, _)| bytes > sum.peak_bytes) {
                (sum.peak_bytes, sum.peak_at_s) = (bytes, Some(self.description.seconds(at_ns.min(clock::now_ns()))));
            }
            // Running processes are read one after another, so their sum may never have been live at once.
            sum.live_bytes = sum.live_bytes.min(sum.peak_bytes);
            device.layers.insert(Layer::DRIVER, sum);
        }
        devices.sort_by_key(|(device, _)| device.nvml_index.unwrap_or(u32::MAX));
        devices.into_iter().map(|(device, _)| device).collect()
    }
}

fn as_share_of_job((running, counter): (bool, &Counter)) -> Counter {
    Counter { live_bytes: if running { counter.live_bytes } else { 0 }, ..counter.clone() }
}

/// The peak is the higher of the two. Only the tally knows what they held together.
fn add_shares(a: Counter, b: Counter) -> Counter {
    let add = |a: Option<u64>, b: Option<u64>| Some(a?.saturating_add(b?));
    let higher = if b.peak_bytes > a.peak_bytes { &b } else { &a };
    Counter {
        live_bytes: a.live_bytes.saturating_add(b.live_bytes),
        allocs: add(a.allocs, b.allocs),
        frees: add(a.frees, b.frees),
        exact: a.exact && b.exact,
        ..higher.clone()
    }
}
