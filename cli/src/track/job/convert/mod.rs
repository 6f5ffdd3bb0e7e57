//! Turns one process's snapshot and samples into its part of the report.

mod breakdown;
mod categories;
mod failure;
mod growth;
mod holders;
mod sites;
mod usage;
mod warnings;

use gpualloc_report::{Device, Frame, Layer, Open, Phase, Process, Usage, Uuid, Warning};
use gpualloc_stats::job::SEGMENT_PREFIX;
use gpualloc_stats::layout::{Moment, Progress};
use gpualloc_stats::read::{self, CounterSet, Snapshot};
use serde::{Deserialize, Serialize};
pub use usage::OTHER_THREADS;
pub use warnings::{about_job, state_lost};

use super::cells::Cells;
use super::member::Member;
use super::sources::Sources;
use super::symbols::Symbols;
use super::{Description, Detail, Folder, clock};
use crate::simulate::Machine;

pub struct Source<'a> {
    /// Of the segment.
    pub name: &'a str,
    pub member: &'a Member,
    pub job: &'a Description,
    pub folder: Option<&'a Folder>,
    pub machine: Option<&'a Machine>,
    /// Naming frames is most of the work, and is wasted on a process that will be folded.
    pub with_stacks: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Entry {
    /// By rank, then by start.
    pub order: (Option<u32>, u64, u32),
    /// None if it has used no device.
    pub process: Option<Process>,
    /// Each with the bytes of its UUID. The monitor takes them, and keeps one of each.
    #[serde(skip)]
    pub devices: Vec<(Device, [u8; 16])>,
    pub warnings: Vec<Warning>,
}

impl Entry {
    pub fn copy(&self, detail: Detail) -> Self {
        if detail == Detail::Everything {
            return self.clone();
        }
        let totals = |usage: &Usage| {
            let Usage { uuid, ordinal, layers, last_alloc_s, .. } = usage;
            Usage {
                uuid: uuid.clone(),
                ordinal: *ordinal,
                layers: layers.clone(),
                last_alloc_s: *last_alloc_s,
                ..Usage::default()
            }
        };
        let process = self.process.as_ref().map(|process| Process {
            id: process.id.clone(),
            host: process.host.clone(),
            command: process.command.clone(),
            layers: process.layers.clone(),
            sites: Vec::new(),
            growth: Vec::new(),
            settings: process.settings.clone(),
            doubts: process.doubts.clone(),
            devices: process.devices.iter().map(totals).collect(),
            ..*process
        });
        Self { process, devices: self.devices.clone(), warnings: self.warnings.clone(), order: self.order }
    }
}

/// What the conversion of one process shares.
struct Context<'a> {
    job: &'a Description,
    /// None if stacks are left out.
    symbols: Option<&'a Symbols>,
    sources: Sources,
    cells: Cells<'a>,
    detail: Detail,
    started_ns: u64,
    /// Its end, or now.
    until_ns: u64,
    /// It has steps. A program that only infers never ends one, and is not said to be in its first.
    trains: bool,
    /// Its steps and passes so far.
    progress: Progress,
}

impl Context<'_> {
    fn frames(&self, stack: &[read::Frame]) -> Vec<Frame> {
        let mut frames = self.symbols.map(|symbols| symbols.frames(stack)).unwrap_or_default();
        self.sources.add_text(&mut frames, stack);
        self.cells.name(&mut frames);
        frames
    }

    fn step_and_phase(&self, moment: Moment) -> (Option<u64>, Option<Open<Phase>>) {
        (self.trains.then(|| moment.step()), moment.phase().map(Open::from))
    }

    fn seconds(&self, at_ns: u64) -> f64 {
        self.job.seconds(at_ns.clamp(self.started_ns, self.until_ns))
    }
}

fn layer(counter_set: &CounterSet) -> Layer {
    Layer::named(&counter_set.layer)
}

/// A counter set is also made for a first allocation that fails.
fn used(counter_sets: &[CounterSet]) -> impl Iterator<Item = &CounterSet> {
    counter_sets.iter().filter(|counter_set| counter_set.totals.allocs != 0 || counter_set.totals.peak_bytes != 0)
}

pub fn entry(source: &Source, detail: Detail, symbols: &mut Symbols) -> Entry {
    let running = !source.member.has_ended();
    match source.member.read(detail) {
        Ok(snapshot) => convert(source, &snapshot, running, detail, symbols),
        Err(error) => {
            let salvaged = source.member.totals.as_ref();
            let mut entry =
                salvaged.map(|totals| convert(source, totals, running, Detail::Totals, symbols)).unwrap_or_default();
            entry.warnings.push(warnings::damaged(&error, entry.process.as_ref()));
            entry
        }
    }
}

fn convert(source: &Source, snapshot: &Snapshot, running: bool, detail: Detail, symbols: &mut Symbols) -> Entry {
    let Source { job, member, .. } = *source;
    if source.with_stacks {
        symbols.learn(snapshot);
    }
    let symbols = source.with_stacks.then_some(&*symbols);
    let now_ns = clock::now_ns();
    let started_ns = snapshot.started_ns.min(now_ns);
    let exit_figures = snapshot.exit_figures.filter(|_| !running);
    let until_ns = exit_figures.map_or(now_ns, |exit_figures| exit_figures.ended_ns.clamp(started_ns, now_ns));
    let progress = Progress { steps: snapshot.steps, passes: snapshot.passes, ..Progress::default() };
    let context = Context {
        progress,
        job,
        symbols,
        sources: Sources::new(job.started_at),
        cells: Cells::new(source.folder),
        detail,
        started_ns,
        until_ns,
        trains: categories::shows_training(snapshot),
    };

    let at_exit = exit_figures
        .map(|exit_figures| (exit_figures.rss_bytes, exit_figures.peak_rss_bytes))
        .filter(|&(_, peak)| peak != 0);
    let notes = source.machine.map(|machine| machine.notes(snapshot.pid)).unwrap_or_default();
    let (rss_bytes, peak_rss_bytes) = member.resident_bytes_after(at_exit).unzip();
    let mut process = Process {
        id: format!("{}:{}:{}", job.host, snapshot.pid, source.name.trim_start_matches(SEGMENT_PREFIX)),
        host: job.host.clone(),
        pid: snapshot.pid,
        ppid: snapshot.ppid,
        command: snapshot.command.clone(),
        rank: snapshot.rank,
        running,
        folded: false,
        started_s: job.seconds(started_ns),
        ended_s: (!running).then(|| job.seconds(until_ns)),
        steps: Some(snapshot.steps).filter(|steps| *steps > 0),
        rss_bytes,
        peak_rss_bytes,
        layers: context.counters(&snapshot.counter_sets),
        sites: if detail == Detail::Everything { context.sites(&snapshot.counter_sets) } else { Vec::new() },
        growth: if detail == Detail::Everything { context.growth(&snapshot.counter_sets) } else { Vec::new() },
        settings: snapshot
            .settings
            .iter()
            .filter_map(|one| one.split_once('='))
            .map(|(a, b)| (a.into(), b.into()))
            .collect(),
        doubts: Vec::new(),
        devices: snapshot
            .devices
            .iter()
            .map(|device| context.usage(device, member.samples.get(&uuid(device))))
            .collect(),
    };
    if source.machine.is_some() {
        process.doubts = notes.doubts(&process);
    }
    let used_cuda = !process.devices.is_empty() || !process.layers.is_empty();
    let mut warnings = warnings::about_process(snapshot, &process, &notes);
    warnings.iter_mut().for_each(|warning| warning.process = used_cuda.then(|| process.id.clone()));
    let describe = |device: &read::Device| {
        let (host, name, total_bytes) = (job.host.clone(), device.name.clone(), device.total_bytes);
        (Device { uuid: uuid(device), host, name, total_bytes, ..Device::default() }, device.uuid)
    };
    Entry {
        order: (snapshot.rank, snapshot.started_ns, snapshot.pid),
        process: used_cuda.then_some(process),
        devices: snapshot.devices.iter().map(describe).collect(),
        warnings,
    }
}

/// As NVML spells it. The driver gives only the bytes, and names a slice such as "NVIDIA A100 MIG 1g.5gb".
pub fn uuid(device: &read::Device) -> Uuid {
    let hex = format!("{:032x}", u128::from_be_bytes(device.uuid));
    let kind = if device.name.contains(" MIG ") { "MIG" } else { "GPU" };
    Uuid([kind, &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"))
}
