//! Asks NVML about cards on a thread of its own, since a broken card can make it hang.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded};
use gpualloc_report::Uuid;

use super::clock::{self, Cost};
use crate::machine::nvml::{self, Card, GpuProcess, Nvml};
use crate::system::pids;
use crate::system::simulation::Simulation;

const PATIENCE: Duration = Duration::from_millis(500);
/// Readings are spaced by these multiples of their cost: those of all cards, and those after a rise.
const ROUTINE_SPACING: u32 = 500;
const RISE_SPACING: u32 = 50;
const LONGEST_GAP: Duration = Duration::from_secs(2);

pub type Readings = BTreeMap<Uuid, Reading>;

pub struct Reading {
    pub index: Option<u32>,
    /// The processes whose PIDs can be those of this PID namespace.
    pub local: Vec<GpuProcess>,
    /// Of all processes, if each is known.
    pub all_bytes: Option<u64>,
    pub shares_host_memory: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Urgency {
    Routine,
    /// A process holds more than at its last sample, or has failed to allocate.
    Rise,
    /// A report is being made.
    Now,
}

pub struct Sampler {
    simulation: Option<Simulation>,
    requests: Option<Sender<Request>>,
    has_started: Arc<AtomicBool>,
    all_cards: Schedule,
    own_cards: Schedule,
}

struct Request {
    cards: BTreeSet<Uuid>,
    /// A process that the tracker does not see can be on any card.
    all_cards: bool,
    /// Also gets the processor time that the readings took, which leaves out NVML's start.
    reply: Sender<(Readings, Duration)>,
}

#[derive(Default)]
struct Schedule {
    last: Option<Instant>,
    cost: Cost,
}

impl Schedule {
    fn is_due(&self, spacing: u32) -> bool {
        self.last.is_none_or(|last| last.elapsed() >= (self.cost.usual() * spacing).min(LONGEST_GAP))
    }
}

impl Sampler {
    pub fn new(simulation: Option<Simulation>) -> Self {
        let (all_cards, own_cards) = Default::default();
        Self { simulation, requests: None, has_started: Arc::default(), all_cards, own_cards }
    }

    /// `cards` are those that the job is known to use. Empty if no reading is due, there is no NVML, or it is slow.
    pub fn read(&mut self, cards: BTreeSet<Uuid>, urgency: Urgency) -> Readings {
        // A command that has ended before the first poll, with no GPU, would wait at its exit for NVML to load.
        if self.requests.is_none() && cards.is_empty() && urgency == Urgency::Now {
            return Readings::new();
        }
        let requests = self.requests.get_or_insert_with(|| {
            let (simulation, has_started, (requests, queue)) =
                (self.simulation.clone(), self.has_started.clone(), bounded(1));
            let _ = thread::Builder::new().spawn(move || answer(simulation, &has_started, &queue));
            requests
        });
        // A short command that uses no GPU must not wait for NVML to start.
        let all_cards = self.has_started.load(Relaxed) && self.all_cards.is_due(ROUTINE_SPACING);
        let is_urgent = urgency == Urgency::Now || (urgency == Urgency::Rise && self.own_cards.is_due(RISE_SPACING));
        if !all_cards && (cards.is_empty() || !is_urgent) {
            return Readings::new();
        }
        let (reply, answered) = bounded(1);
        let sent = requests.try_send(Request { cards, all_cards, reply }).ok();
        let Some((readings, cost)) = sent.and_then(|()| answered.recv_timeout(PATIENCE).ok()) else {
            return Readings::new();
        };
        let schedule = if all_cards { &mut self.all_cards } else { &mut self.own_cards };
        schedule.last = Some(Instant::now());
        schedule.cost.add(cost);
        readings
    }
}

fn answer(simulation: Option<Simulation>, has_started: &AtomicBool, queue: &Receiver<Request>) {
    let Ok(nvml) = Nvml::open(simulation.as_ref().map(|one| &*one.nvml)) else { return };
    let mut strangers = Strangers { in_container: pids::in_container(), by_card: BTreeMap::new() };
    let mut known = BTreeMap::new();
    let lasting = |card: &Card| (card.index, card.shares_host_memory);
    for card in nvml.cards().unwrap_or_default() {
        let Some(uuid) = card.uuid.clone() else { continue };
        known.insert(uuid.clone(), lasting(&card));
        strangers.sift(&uuid, card.processes);
    }
    has_started.store(true, Relaxed);
    for Request { mut cards, all_cards, reply } in queue {
        let began = clock::thread_time();
        cards.extend(known.keys().filter(|_| all_cards).cloned());
        let read = |uuid: Uuid| {
            let listed = nvml.processes(&uuid);
            let (index, shares_host_memory) =
                known.get(&uuid).copied().or_else(|| Some(lasting(&nvml.card(&uuid).ok()?)))?;
            let all_bytes = listed.as_deref().and_then(nvml::total_bytes);
            let local = listed.map(|listed| strangers.sift(&uuid, listed)).unwrap_or_default();
            Some((uuid, Reading { index, local, all_bytes, shares_host_memory }))
        };
        let readings = cards.into_iter().filter_map(read).collect();
        let _ = reply.send((readings, clock::thread_time() - began));
    }
}

/// In a container NVML may list the host's PIDs, and one of those can equal one of ours by chance. A PID is a
/// stranger's if no process here with that number had loaded the driver when it first appeared on the card.
struct Strangers {
    in_container: bool,
    by_card: BTreeMap<Uuid, BTreeMap<u32, bool>>,
}

impl Strangers {
    /// Gives those that are not strangers.
    fn sift(&mut self, card: &Uuid, mut listed: Vec<GpuProcess>) -> Vec<GpuProcess> {
        let known = self.by_card.entry(card.clone()).or_default();
        let is_stranger = |pid| self.in_container && pids::has_driver(pid) != Some(true);
        let all = listed.iter().map(|process| process.pid);
        *known = all.map(|pid| (pid, known.get(&pid).copied().unwrap_or_else(|| is_stranger(pid)))).collect();
        listed.retain(|process| !known[&process.pid]);
        listed
    }
}
