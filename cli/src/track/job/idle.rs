//! Finds the cards that a job could have had, when a neighbour has filled its own.

use std::thread;
use std::time::Duration;

use crossbeam_channel::bounded;
use gpualloc_report::{Cause, IdleDevice, Report};

use crate::machine::nvml::{Card, Nvml, Sharing};
use crate::system::simulation::Simulation;

/// A broken card can make NVML hang.
const PATIENCE: Duration = Duration::from_secs(2);
/// In a container NVML may hide other people's processes, but not their memory. Every context takes more than this.
const MOST_USED_BYTES: u64 = 64 << 20;

pub fn devices(report: &Report, simulation: Option<&Simulation>) -> Vec<IdleDevice> {
    let mut failures = report.usages().into_iter().flat_map(|joined| &joined.usage.failures);
    if !failures.any(|failure| !failure.recovered && failure.cause == Some(Cause::Neighbour.into())) {
        return Vec::new();
    }
    let (simulation, (reply, answered)) = (simulation.cloned(), bounded(1));
    let _ = thread::Builder::new()
        .spawn(move || reply.send(Nvml::open(simulation.as_ref().map(|one| &*one.nvml)).and_then(|nvml| nvml.cards())));
    let Ok(Ok(cards)) = answered.recv_timeout(PATIENCE) else { return Vec::new() };
    let describe = |card: Card| {
        let host = report.host.clone();
        Some(IdleDevice { uuid: card.uuid?, host, nvml_index: card.index?, free_bytes: card.free_bytes? })
    };
    cards.into_iter().filter(is_idle).filter_map(describe).collect()
}

fn is_idle(card: &Card) -> bool {
    let is_open = matches!(card.sharing, Sharing::Anyone | Sharing::OneProcess) && card.slice.is_none();
    is_open && card.processes.is_empty() && card.used_bytes.is_some_and(|bytes| bytes <= MOST_USED_BYTES)
}
