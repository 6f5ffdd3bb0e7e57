//! The whole machine at one moment: NVML's figures joined with the claims and with the tracked jobs.

pub mod csv;
mod model;
mod owners;
pub mod table;

use std::collections::HashMap;

use anyhow::Result;
use gpualloc_report::{Report, Uuid, total};
use jiff::{Timestamp, Unit};
pub use model::{Device, Link, Occupant, Survey, Tracked, tracked_on};
use owners::Owners;

use crate::machine::nvml::{Card, LinkTotals, Nvml};
use crate::machine::queue::{Entry, Queue, Stage};
use crate::simulate::Machine;

/// Reads the tracked jobs that use any of these cards, which are simulated or not. The job that has the process with
/// the id `in_full` comes with its sites; the others with totals only.
pub type ReadJobs = fn(cards: &[&Uuid], simulated: bool, in_full: Option<&str>) -> Vec<Report>;

/// Takes one survey after another, and remembers what needs more than one: peaks, rates, and a lost card's name.
pub struct Surveyor {
    nvml: Nvml,
    queue: Queue,
    simulated: bool,
    with_links: bool,
    read_jobs: ReadJobs,
    /// By the card's label, which is all that a lost card still has.
    past: HashMap<String, Past>,
}

#[derive(Default)]
struct Past {
    uuid: Option<Uuid>,
    name: Option<String>,
    peak_used_bytes: Option<u64>,
    links: Vec<LinkTotals>,
}

impl Surveyor {
    pub fn new(machine: Option<&Machine>, with_links: bool, read_jobs: ReadJobs) -> Result<Self> {
        let (nvml, queue) = (Nvml::of(machine)?, Queue::of(machine));
        Ok(Self { nvml, queue, simulated: machine.is_some(), with_links, read_jobs, past: HashMap::new() })
    }

    /// `in_full` is as for [`ReadJobs`].
    pub fn survey(&mut self, in_full: Option<&str>) -> Result<Survey> {
        let entries = self.queue.entries().ok();
        let cards = self.nvml.cards()?;
        let time = Timestamp::now().round(Unit::Millisecond)?;
        let owners = Owners::of(&cards);
        let mut devices: Vec<_> = cards.iter().map(|card| self.device(card, entries.as_deref(), &owners)).collect();
        let uuids: Vec<&Uuid> = devices.iter().filter_map(|device| device.uuid.as_ref()).collect();
        let jobs = (self.read_jobs)(&uuids, self.simulated, in_full);
        let waiting = entries.map(|entries| entries.iter().filter(|entry| entry.is(Stage::Waiting)).count());
        for device in &mut devices {
            let tracked: Vec<u32> = tracked_on(&jobs, &device.uuid).map(|at| at.process.pid).collect();
            for occupant in &mut device.processes {
                occupant.tracked = occupant.user.is_some() && tracked.contains(&occupant.pid);
            }
        }
        Ok(Survey { time, simulated: self.simulated, devices, jobs, waiting })
    }

    /// Looks at used memory alone, to catch a peak between two surveys.
    pub fn sample_peaks(&mut self) {
        for past in self.past.values_mut() {
            let used_bytes = past.uuid.as_ref().and_then(|uuid| self.nvml.used_bytes(uuid));
            past.peak_used_bytes = past.peak_used_bytes.max(used_bytes);
        }
    }

    fn device(&mut self, card: &Card, entries: Option<&[Entry]>, owners: &Owners) -> Device {
        let past = self.past.entry(card.label()).or_default();
        if card.uuid.is_some() && card.uuid != past.uuid {
            *past = Past { uuid: card.uuid.clone(), name: card.name.clone(), ..Past::default() };
        }
        past.peak_used_bytes = past.peak_used_bytes.max(card.used_bytes);
        let working = card.uuid.as_ref().filter(|_| card.error.is_none());
        let nvlink = self.with_links.then(|| {
            let earlier = std::mem::take(&mut past.links);
            past.links = working.map(|uuid| self.nvml.links(uuid)).unwrap_or_default();
            let link = |(at, totals): (usize, &LinkTotals)| {
                let [rx_bytes_per_s, tx_bytes_per_s] = earlier.get(at).map_or([None; 2], |old| totals.rates_since(old));
                Link { link: totals.link, rx_bytes_per_s, tx_bytes_per_s }
            };
            past.links.iter().enumerate().map(link).collect()
        });
        let claimed = |entries: &[Entry]| total(entries.iter().map(|e| e.claimed_bytes(card)));
        Device {
            label: card.label(),
            index: card.index,
            mig_instance: card.slice,
            uuid: past.uuid.clone(),
            name: past.name.clone(),
            error: card.error.clone(),
            total_bytes: card.total_bytes,
            used_bytes: card.used_bytes,
            free_bytes: card.free_bytes,
            reserved_bytes: card.reserved_bytes,
            peak_used_bytes: past.peak_used_bytes,
            claimed_bytes: working.and(entries).map(claimed),
            utilization_percent: working.and_then(|uuid| self.nvml.utilization_percent(uuid)),
            processes: card.processes.iter().map(|process| owners.occupant(process)).collect(),
            nvlink,
        }
    }
}
