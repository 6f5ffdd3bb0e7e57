//! Another process's record, and what it means for a card.

use gpualloc_report::total;

use super::{LEASE, Record, Share, Stage, Tick};
use crate::machine::nvml::Card;
use crate::system::{pids, users};

#[derive(Clone, Debug)]
pub struct Entry {
    pub file_name: String,
    /// The file's owner, which its content cannot forge.
    pub uid: u32,
    pub record: Record,
    /// Its process is alive, but has not written its record for a whole `LEASE`.
    pub stopped: bool,
}

impl Entry {
    pub(super) fn new(file_name: String, uid: u32, record: Record, now: Tick) -> Self {
        let stopped = now.since(record.written).max(record.written.since(now)) > LEASE;
        Self { file_name, uid, record, stopped }
    }

    /// Such as `ada's python (pid 4711)`.
    pub fn title(&self) -> String {
        let stopped = if self.stopped { ", stopped" } else { "" };
        format!("{}'s {} (pid {}{stopped})", users::name(self.uid), self.record.program, self.record.pid)
    }

    /// A job that is stopped can go on at any time, so its claim stands. A request that is stopped is passed over.
    pub fn is(&self, stage: Stage) -> bool {
        self.record.stage == stage && (stage == Stage::Holding || !self.stopped)
    }

    /// Whether the process is part of its job.
    pub fn covers(&self, pid: u32) -> bool {
        let same_pids = self.record.pid_namespace.is_some() && self.record.pid_namespace == pids::namespace();
        same_pids && pids::descends_from(pid, self.record.pid)
    }

    pub fn share(&self, card: &Card) -> Option<&Share> {
        self.record.shares.iter().find(|share| Some(&share.uuid) == card.uuid.as_ref())
    }

    /// What its claim adds to the memory in use on `card`: its need, less what the job has in this same reading.
    pub fn claimed_bytes(&self, card: &Card) -> u64 {
        let share = self.share(card).filter(|_| self.is(Stage::Holding));
        share.and_then(|share| Some(share.need_bytes?.saturating_sub(self.used_bytes(share, card)))).unwrap_or(0)
    }

    /// Never more than the job has, or memory would be counted neither as used nor as claimed.
    fn used_bytes(&self, share: &Share, card: &Card) -> u64 {
        let own = card.processes.iter().filter(|process| self.covers(process.pid));
        let observed = total(own.filter_map(|process| process.used_bytes));

        // Where NVML's PIDs are not ours, use the job's own figure, less whatever anybody has freed since.
        let now = |pid| card.processes.iter().find(|process| process.pid == pid).and_then(|process| process.used_bytes);
        let freed = share.seen.iter().map(|&(pid, bytes)| bytes.saturating_sub(now(pid).unwrap_or(0)));
        observed.max(freed.fold(share.used_bytes, u64::saturating_sub))
    }
}
