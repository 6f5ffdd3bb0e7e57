//! Asks NVML about cards on a thread of its own, since a broken card can make it hang.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded};

use crate::nvml::{Card, Nvml};
use crate::pids;
use crate::report::Uuid;
use crate::simulate::Machine;

const PATIENCE: Duration = Duration::from_millis(500);

/// By card: its number, and the bytes of each process whose PID can be ours.
pub type Readings = BTreeMap<Uuid, Reading>;

pub struct Reading {
    pub index: Option<u32>,
    pub ours_bytes: BTreeMap<u32, u64>,
    /// Of all processes, if each is known.
    pub all_bytes: Option<u64>,
}

pub struct Sampler {
    machine: Option<Machine>,
    requests: Option<Sender<Request>>,
}

type Request = (BTreeSet<Uuid>, Sender<Readings>);

impl Sampler {
    pub fn new(machine: Option<Machine>) -> Self {
        Self { machine, requests: None }
    }

    /// Empty if there is no NVML, or it is slow to answer. It is loaded only when it has something to tell.
    pub fn read(&mut self, cards: BTreeSet<Uuid>) -> Readings {
        if cards.is_empty() && (self.requests.is_some() || !pids::in_container()) {
            return Readings::new();
        }
        let requests = self.requests.get_or_insert_with(|| {
            let (machine, (requests, queue)) = (self.machine.clone(), bounded(1));
            let _ = thread::Builder::new().spawn(move || answer(machine, &queue));
            requests
        });
        let patience = if cards.is_empty() { Duration::ZERO } else { PATIENCE };
        let (reply, answered) = bounded(1);
        requests.try_send((cards, reply)).ok().and_then(|()| answered.recv_timeout(patience).ok()).unwrap_or_default()
    }
}

fn answer(machine: Option<Machine>, queue: &Receiver<Request>) {
    let Ok(nvml) = Nvml::of(machine.as_ref()) else { return };
    let mut strangers = Strangers { in_container: pids::in_container(), by_card: BTreeMap::new() };
    if strangers.in_container {
        nvml.cards().unwrap_or_default().iter().for_each(|card| drop(strangers.sift(card)));
    }
    for (cards, reply) in queue {
        let read = |uuid: Uuid| Some((uuid.clone(), strangers.sift(&nvml.card(&uuid).ok()?)));
        let _ = reply.send(cards.into_iter().filter_map(read).collect());
    }
}

/// In a container NVML may list the host's PIDs, and one of those can equal one of ours by chance. A PID is a
/// stranger's if no process here with that number had loaded the driver when it first appeared on the card.
struct Strangers {
    in_container: bool,
    by_card: BTreeMap<Option<Uuid>, BTreeMap<u32, bool>>,
}

impl Strangers {
    fn sift(&mut self, card: &Card) -> Reading {
        let known = self.by_card.entry(card.uuid.clone()).or_default();
        let is_stranger = |pid| self.in_container && pids::has_driver(pid) != Some(true);
        let listed = card.processes.iter().map(|process| process.pid);
        *known = listed.map(|pid| (pid, known.get(&pid).copied().unwrap_or_else(|| is_stranger(pid)))).collect();
        let ours = card.processes.iter().filter(|process| !known[&process.pid]);
        let all_bytes = card.processes.iter().try_fold(0u64, |sum, process| sum.checked_add(process.used_bytes?));
        Reading {
            index: card.index,
            ours_bytes: ours.filter_map(|process| Some((process.pid, process.used_bytes?))).collect(),
            all_bytes: all_bytes.filter(|_| card.processes_known),
        }
    }
}
