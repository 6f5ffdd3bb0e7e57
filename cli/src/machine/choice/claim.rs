//! A job's hold on its cards, from the choice until it is dropped.

use std::ffi::OsString;

use anyhow::Result;
use gpualloc_report::{Uuid, total};

use crate::machine::nvml::{Card, Nvml, Sharing};
use crate::machine::queue::Ticket;

pub struct Claim {
    nvml: Nvml,
    ticket: Ticket,
    visible_devices: String,
}

impl Claim {
    pub(super) fn new(nvml: Nvml, ticket: Ticket, chosen: &[Card]) -> Result<Self> {
        // CUDA does not count a card that is lost or hidden, and has an order of its own for slices.
        let indexes_agree = nvml.cards()?.iter().all(|card| card.error.is_none() && card.sharing != Sharing::Sliced);
        let name = |card: &Card| match card.index {
            Some(index) if indexes_agree => Some(index.to_string()),
            _ => card.uuid.as_ref().map(Uuid::to_string),
        };
        Ok(Self { nvml, ticket, visible_devices: chosen.iter().filter_map(name).collect::<Vec<_>>().join(",") })
    }

    /// What makes a program use the chosen cards.
    pub fn environment(&self) -> Vec<(OsString, OsString)> {
        vec![
            ("CUDA_VISIBLE_DEVICES".into(), self.visible_devices.clone().into()),
            ("CUDA_DEVICE_ORDER".into(), "PCI_BUS_ID".into()),
        ]
    }

    /// Tells the others the job's driver bytes on each card. Call it about once a second even when there are none:
    /// a holder that is silent is taken to be stopped.
    pub fn update(&mut self, used: &[(Uuid, u64)]) {
        for share in &mut self.ticket.record.shares {
            let here = used.iter().filter(|(uuid, _)| *uuid == share.uuid);
            let mut used_bytes = total(here.map(|&(_, bytes)| bytes));
            let card = self.nvml.card(&share.uuid).ok().filter(|card| card.processes_known);
            let seen: Option<Vec<_>> =
                card.and_then(|card| card.processes.iter().map(|p| Some((p.pid, p.used_bytes?))).collect());
            // The job may have freed memory since its bytes were read.
            if let Some(seen) = seen.as_ref().filter(|seen| !seen.is_empty()) {
                used_bytes = used_bytes.min(total(seen.iter().map(|&(_, bytes)| bytes)));
            }
            share.started |= used_bytes > 0 && used_bytes <= share.used_bytes;
            (share.used_bytes, share.seen) = (used_bytes, seen.unwrap_or_default());
        }
        self.renew();
    }

    /// Shows that the holder is not stopped, and leaves its figures as they were.
    pub fn renew(&mut self) {
        // If this fails, the last record stands, and the job must not suffer for it.
        let _ = self.ticket.publish();
    }
}
