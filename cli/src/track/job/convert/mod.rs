//! Turns one process's snapshot and samples into its part of the report.

mod breakdown;
mod categories;
mod context;
mod failure;
mod histories;
mod holders;
mod keepers;
mod outside;
mod sites;
mod usage;
mod version;
mod warnings;

use context::Context;
use gpualloc_report::{Device, Process, Usage, Warning, judge_process};
use gpualloc_stats::job::FILE_PREFIX;
use gpualloc_stats::layout::Progress;
use gpualloc_stats::rank::Rank;
use gpualloc_stats::read::{self, Snapshot};
use serde::{Deserialize, Serialize};
pub use warnings::{about_job, state_lost, unknown_python};

use super::cells::Cells;
use super::member::{Member, uuid};
use super::sources::Sources;
use super::symbols::Symbols;
use super::{Description, Detail, Folder, clock};
use crate::system::simulation::Simulation;

pub struct Source<'a> {
    /// The name of the process's stats file.
    pub name: &'a str,
    pub member: &'a Member,
    pub job: &'a Description,
    pub folder: Option<&'a Folder>,
    pub simulation: Option<&'a Simulation>,
    /// Naming frames is most of the work, and is wasted on a process that will be folded.
    pub with_stacks: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Entry {
    /// Its start, and then its PID.
    pub order: (u64, u32),
    /// Its node and its rank there, if its launcher told no more than that.
    pub rank_on_node: Option<(u32, u32)>,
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
            let (ordinal, last_alloc_s, uuid) = (usage.ordinal, usage.last_alloc_s, usage.uuid.clone());
            Usage { uuid, ordinal, layers: usage.layers.clone(), last_alloc_s, ..Usage::default() }
        };
        let process = self.process.as_ref().map(|process| Process {
            id: process.id.clone(),
            host: process.host.clone(),
            command: process.command.clone(),
            layers: process.layers.clone(),
            sites: Vec::new(),
            growth: Vec::new(),
            possible_growth: Vec::new(),
            growth_verdict: None,
            histories: Vec::new(),
            settings: process.settings.clone(),
            doubts: process.doubts.clone(),
            devices: process.devices.iter().map(totals).collect(),
            ..*process
        });
        Self { process, devices: self.devices.clone(), warnings: self.warnings.clone(), ..*self }
    }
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
    let started_ns = snapshot.header.started_ns.min(now_ns);
    // Only a process that exits normally leaves its last figures.
    let last = Some(&snapshot.header).filter(|header| !running && header.ended_ns != 0);
    let until_ns = last.map_or(now_ns, |header| header.ended_ns.clamp(started_ns, now_ns));
    let counter_sets = snapshot.devices.iter().flat_map(|device| &device.counter_sets).chain(&snapshot.counter_sets);
    let last_stretch =
        counter_sets.filter_map(|one| one.stretches.last().copied()).max_by_key(|end| end.process_allocs);
    let context = Context {
        latest: Progress {
            steps: snapshot.header.steps,
            passes: snapshot.header.passes,
            ..last_stretch.unwrap_or_default()
        },
        step_ends: &snapshot.step_ends,
        job,
        symbols,
        sources: Sources::new(job.started_at),
        cells: Cells::new(source.folder),
        detail,
        started_ns,
        until_ns,
        trains: categories::shows_training(snapshot),
    };

    let at_exit = last.map(|header| (header.rss_bytes, header.peak_rss_bytes)).filter(|&(_, peak)| peak != 0);
    let (rss_bytes, peak_rss_bytes) = member.resident_bytes_after(at_exit).unzip();
    let on_host = if detail == Detail::Everything { &snapshot.counter_sets[..] } else { &[] };
    let sites = context.sites(on_host, false);
    let mut process = Process {
        id: format!("{}:{}:{}", job.host, snapshot.header.pid as u32, source.name.trim_start_matches(FILE_PREFIX)),
        host: job.host.clone(),
        pid: snapshot.header.pid as u32,
        ppid: snapshot.header.ppid as u32,
        command: snapshot.command.clone(),
        rank: snapshot.rank.and_then(|rank| rank.global(None)),
        running,
        folded: false,
        started_s: job.seconds(started_ns),
        ended_s: (!running).then(|| job.seconds(until_ns)),
        steps: Some(snapshot.header.steps).filter(|steps| *steps > 0),
        rss_bytes,
        peak_rss_bytes,
        layers: context.counters(&snapshot.counter_sets),
        histories: context.histories(on_host, &sites),
        sites: sites.all,
        settings: snapshot
            .settings
            .iter()
            .filter_map(|one| one.split_once('='))
            .map(|(a, b)| (a.into(), b.into()))
            .collect(),
        devices: snapshot
            .devices
            .iter()
            .map(|device| context.usage(device, member.samples.get(&uuid(device))))
            .collect(),
        ..Process::default()
    };
    // This cannot wait for the whole job's report, since a process that is folded loses its histories.
    judge_process(&mut process);
    let used_cuda = !process.devices.is_empty() || !process.layers.is_empty();
    let mut warnings = warnings::about_process(snapshot, &process);
    warnings.extend(source.simulation.and_then(|simulation| (simulation.annotate)(&mut process)));
    warnings.iter_mut().for_each(|warning| warning.process = used_cuda.then(|| process.id.clone()));
    let describe = |device: &read::Device| {
        let (host, name, total_bytes) = (job.host.clone(), device.name.clone(), device.record.total_bytes);
        (Device { uuid: uuid(device), host, name, total_bytes, ..Device::default() }, device.record.uuid)
    };
    Entry {
        order: (snapshot.header.started_ns, snapshot.header.pid as u32),
        rank_on_node: match snapshot.rank {
            Some(Rank::OnNode { node, local }) => Some((node, local)),
            _ => None,
        },
        process: used_cuda.then_some(process),
        devices: snapshot.devices.iter().map(describe).collect(),
        warnings,
    }
}
