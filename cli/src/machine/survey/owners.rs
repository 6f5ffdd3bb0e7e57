//! Puts a user and a command to the PIDs that NVML lists.
//!
//! In a container they may be the host's, and one may match a process of the container by chance. So there a PID is
//! trusted only if its process has loaded the driver. Where that cannot be seen, it is trusted unless another of NVML's
//! PIDs is plainly from outside.

use std::collections::HashMap;

use super::Occupant;
use crate::machine::nvml::{Card, GpuProcess};
use crate::system::pids::Status;
use crate::system::{pids, users};

pub struct Owners(HashMap<u32, Status>);

impl Owners {
    pub fn of(cards: &[Card]) -> Self {
        let mut listed: Vec<u32> = cards.iter().flat_map(|card| &card.processes).map(|process| process.pid).collect();
        listed.sort();
        listed.dedup();
        let mut found: HashMap<u32, Status> = listed.iter().filter_map(|&pid| Some((pid, Status::of(pid)?))).collect();
        if pids::in_container() {
            let evidence: HashMap<u32, _> = found.keys().map(|&pid| (pid, pids::has_driver(pid))).collect();
            let all_local = found.len() == listed.len() && !evidence.values().any(|&has| has == Some(false));
            found.retain(|pid, _| evidence[pid].unwrap_or(all_local));
        }
        Self(found)
    }

    pub fn occupant(&self, process: &GpuProcess) -> Occupant {
        let status = self.0.get(&process.pid);
        let words = status.map(|status| pids::command(process.pid).unwrap_or_else(|| vec![status.name.clone()]));
        Occupant {
            pid: process.pid,
            user: status.map(|status| users::name(status.uid)),
            command: words.as_ref().map(|words| words.join(" ")),
            used_bytes: process.used_bytes,
            tracked: false,
            words: words.unwrap_or_default(),
        }
    }
}
