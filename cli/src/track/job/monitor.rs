//! Watches a job's processes come and go, and makes its report at any time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use gpualloc_report::{Counter, Device, Exit, FORMAT, Layer, Report, Uuid, VERSION, Warning};
use gpualloc_stats::read::StatsReader;

use super::clock::Cost;
use super::convert::{self, Entry, Source};
use super::ended::Ended;
use super::member::{Detail, Member};
use super::sampler::{Sampler, Urgency};
use super::symbols::Symbols;
use super::untracked::Untracked;
use super::{Description, Folder, clock, descendants, idle, ranks};
use crate::system::simulation::Simulation;

/// Polls are spaced by these multiples of their cost: while memory rises, and once it has not for [`SETTLING_TIME`].
const RISING_SPACING: u32 = 500;
const SETTLED_SPACING: u32 = 2000;
const LONGEST_SETTLED_GAP: Duration = Duration::from_secs(1);
const SETTLING_TIME: Duration = Duration::from_secs(5);
const POLL_EVERY: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(5)];

#[derive(Default)]
pub struct Monitor {
    description: Description,
    /// None if the job runs untracked.
    folder: Option<Arc<Folder>>,
    simulation: Option<Simulation>,
    /// None in a [read-only](Self::read_only) monitor.
    sampler: Option<Sampler>,
    symbols: Symbols,
    /// By the name of the stats file.
    running: BTreeMap<String, Member>,
    ended: Ended,
    /// The stats files of ended processes that could not be removed, and must not be counted again.
    unremoved: BTreeSet<String>,
    untracked: Untracked,
    poll_cost: Cost,
    risen_at: Option<Instant>,
    /// In the order of their first use, each with the bytes of its UUID.
    cards: Vec<(Device, [u8; 16])>,
    nvml_indexes: BTreeMap<Uuid, u32>,
    /// About the job as a whole.
    warnings: Vec<Warning>,
    /// The version of the first one that was seen.
    unknown_python: Option<String>,
}

impl Monitor {
    pub fn new(description: Description, folder: Option<Arc<Folder>>, simulation: Option<Simulation>) -> Self {
        share_one_heap();
        Self { description, folder, sampler: Some(Sampler::new(simulation.clone())), simulation, ..Self::default() }
    }

    /// For a job whose own `gpualloc run` does not answer. It samples nothing, and leaves the folder as it is.
    pub(super) fn read_only(description: Description, folder: Arc<Folder>) -> Self {
        Self { sampler: None, ..Self::new(description, Some(folder), None) }
    }

    pub fn warn(&mut self, warning: Warning) {
        self.warnings.push(warning);
    }

    /// Finds new processes, samples NVML and absorbs those that have ended. Gives how long to wait for the next poll.
    pub fn poll(&mut self) -> Duration {
        self.poll_with(Urgency::Routine)
    }

    fn poll_with(&mut self, urgency: Urgency) -> Duration {
        let began = clock::thread_time();
        let Some(folder) = self.folder.clone() else { return POLL_EVERY[1] };
        self.running.values_mut().for_each(Member::poll);
        self.find_new(&folder);
        if self.unknown_python.is_none() {
            self.unknown_python = self.running.values().find_map(Member::unknown_python).cloned();
        }
        let Some(sampler) = &mut self.sampler else { return POLL_EVERY[1] };

        let has_risen = urgency == Urgency::Routine && self.running.values().any(Member::has_risen);
        if has_risen || self.running.is_empty() {
            self.risen_at = Some(Instant::now());
        }
        let cards = self.running.values().flat_map(Member::driver_bytes).map(|(uuid, _)| uuid).collect();
        let readings = sampler.read(cards, if has_risen { Urgency::Rise } else { urgency });
        let now_ns = clock::now_ns();
        self.running.values_mut().for_each(|member| member.note(&readings, now_ns, &mut self.untracked));
        // Ended processes are not polled again, so their share of the cost is left out.
        let staying = 1.0 - self.ended_names().len() as f64 / self.running.len().max(1) as f64;
        self.poll_cost.add((clock::thread_time() - began).mul_f64(staying));

        if !readings.is_empty() {
            self.find_new(&folder);
        }
        let tracked =
            self.running.values().filter_map(|member| Some(member.totals.as_ref()?.header.pid as u32)).collect();
        self.untracked.note(&readings, &tracked, &self.description.run_id);
        self.nvml_indexes.extend(readings.into_iter().filter_map(|(uuid, reading)| Some((uuid, reading.index?))));

        for name in self.ended_names() {
            let bare = self.ended.is_full().then(|| self.entry(&name, Detail::Everything, false));
            match bare.filter(|bare| !self.ended.outranks_one(bare)) {
                Some(bare) => self.ended.add_folded(bare),
                None => {
                    let whole = self.entry(&name, Detail::Everything, true);
                    self.ended.add(whole);
                }
            }
            self.running.remove(&name);
            if StatsReader::remove(&folder.file(&name)).is_err() {
                self.unremoved.insert(name);
            }
        }
        pause(self.poll_cost.usual(), self.risen_at.get_or_insert_with(Instant::now).elapsed())
    }

    fn ended_names(&self) -> Vec<String> {
        self.running.iter().filter(|(_, member)| member.has_ended()).map(|(name, _)| name.clone()).collect()
    }

    fn find_new(&mut self, folder: &Folder) {
        for name in folder.stats_file_names().filter(|name| !self.unremoved.contains(name)) {
            self.running.entry(name).or_insert_with_key(|name| {
                let mut member = Member::new(StatsReader::open(&folder.file(name)));
                member.poll();
                member
            });
        }
    }

    /// The warning about a Python that the tracker cannot read, once a poll has seen one.
    pub fn unknown_python(&self) -> Option<Warning> {
        self.unknown_python.as_deref().map(convert::unknown_python)
    }

    /// Any descendant counts, whether or not it has used CUDA.
    pub fn any_running(&self) -> bool {
        self.running.values().any(|member| !member.has_ended()) || !descendants::running().is_empty()
    }

    /// For each card, once for each running process, as last polled.
    pub fn driver_bytes(&self) -> Vec<(Uuid, u64)> {
        self.running.values().flat_map(Member::driver_bytes).collect()
    }

    fn entry(&mut self, name: &str, detail: Detail, with_stacks: bool) -> Entry {
        let (member, job, simulation) = (&self.running[name], &self.description, self.simulation.as_ref());
        let mut entry = convert::entry(
            &Source { name, member, job, folder: self.folder.as_deref(), simulation, with_stacks },
            detail,
            &mut self.symbols,
        );
        for (device, raw) in std::mem::take(&mut entry.devices) {
            if self.cards.iter().all(|(known, _)| known.uuid != device.uuid) {
                self.cards.push((device, raw));
            }
        }
        entry
    }

    /// `exit` is None while the job runs.
    pub fn report(&mut self, detail: Detail, exit: Option<Exit>) -> Report {
        // This comes first, so that one that ends meanwhile is either counted or warned of.
        let left = if exit.is_some() { descendants::running() } else { Vec::new() };
        self.poll_with(Urgency::Now);
        let names: Vec<String> = self.running.keys().cloned().collect();
        let mut entries = self.ended.entries(detail);
        entries.extend(names.iter().map(|name| self.entry(name, detail, detail == Detail::Everything)));
        ranks::complete(&mut entries);
        entries.sort_by_cached_key(|entry| (entry.process.as_ref().and_then(|process| process.rank), entry.order));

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
            warnings: self.warnings.clone(),
            devices: self.devices(&entries),
            ..Report::default()
        };
        if self.folder.as_ref().is_some_and(|folder| !folder.is_whole()) {
            report.warnings.push(convert::state_lost());
        }
        report.warnings.extend(self.untracked.warnings(exit.is_some()));
        report.warnings.extend(entries.iter_mut().flat_map(|entry| entry.warnings.drain(..)));
        report.complete = !report.warnings.iter().any(Warning::clears_complete);
        report.processes = entries.into_iter().filter_map(|entry| entry.process).collect();
        report.warnings.extend(convert::about_job(&report, left));
        report.warnings.extend(self.simulation.as_ref().and_then(|it| (it.warn_of_others)(&report.processes)));
        gpualloc_report::judge_job(&mut report);
        if self.sampler.is_some() {
            report.idle_devices = idle::devices(&report, self.simulation.as_ref());
        }
        report
    }

    fn devices(&self, entries: &[Entry]) -> Vec<Device> {
        let mut devices = self.cards.clone();
        for (device, raw) in &mut devices {
            device.nvml_index = self.nvml_indexes.get(&device.uuid).copied();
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

fn pause(poll_cost: Duration, since_rise: Duration) -> Duration {
    let settled = (since_rise >= SETTLING_TIME).then(|| (poll_cost * SETTLED_SPACING).min(LONGEST_SETTLED_GAP));
    (poll_cost * RISING_SPACING).max(settled.unwrap_or_default()).clamp(POLL_EVERY[0], POLL_EVERY[1])
}

/// Makes all threads share one heap. Otherwise each thread that has made a report keeps the room for one.
fn share_one_heap() {
    // SAFETY: the call only sets a number in glibc's allocator.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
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
        reclaimed_bytes: a.reclaimed_bytes.saturating_add(b.reclaimed_bytes),
        allocs: add(a.allocs, b.allocs),
        frees: add(a.frees, b.frees),
        exact: a.exact && b.exact,
        ..higher.clone()
    }
}
