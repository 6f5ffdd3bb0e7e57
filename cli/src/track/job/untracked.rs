//! Finds the command's descendants that NVML shows on a card, and that have no stats file.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use gpualloc_report::text::Size;
use gpualloc_report::{Warning, WarningCode};

use super::sampler::Readings;
use super::{TRACKER_LIBRARY, descendants};
use crate::system::pids;
use crate::system::pids::Status;

/// NVML lists a process while its first context is being made, which is before it has a stats file, and while the driver
/// clears up after its `exec`. Neither should last longer than this.
const LISTING_LAG: Duration = Duration::from_secs(10);
const MOST_KEPT: usize = 1024;
/// It holds contexts for its clients, which count their own memory. The kernel cuts its name short.
const MPS_SERVER: &str = "nvidia-cuda-mps";

#[derive(Default)]
pub struct Untracked {
    found: BTreeMap<u32, Found>,
    /// When each PID last had a stats file.
    tracked_at: BTreeMap<u32, Instant>,
    /// Whether NVML lists tracked processes under the PIDs that they have here. None until one has held memory.
    pids_agree: Option<bool>,
}

struct Found {
    name: String,
    card: String,
    peak_bytes: Option<u64>,
    since: Instant,
    /// The tracker is in it, or might be, so a stats file may yet appear.
    may_join: bool,
}

impl Untracked {
    /// Takes whether NVML listed a tracked process that held memory all through a reading.
    pub fn note_listed(&mut self, listed: bool) {
        self.pids_agree = self.pids_agree.max(Some(listed));
    }

    /// `tracked` has the PIDs of all stats files that were there after the readings were made.
    pub fn note(&mut self, readings: &Readings, tracked: &BTreeSet<u32>, run_id: &str) {
        self.tracked_at.retain(|_, at| at.elapsed() < LISTING_LAG);
        self.tracked_at.extend(tracked.iter().map(|&pid| (pid, Instant::now())));
        for (uuid, reading) in readings {
            for process in reading.local.iter().filter(|process| process.compute && !tracked.contains(&process.pid)) {
                let card = || reading.index.map_or(uuid.to_string(), |index| format!("GPU {index}"));
                if self.found.get(&process.pid).is_none_or(|found| found.may_join) {
                    self.examine(process.pid, card(), run_id);
                }
                if let Some(found) = self.found.get_mut(&process.pid).filter(|old| old.peak_bytes < process.used_bytes)
                {
                    (found.card, found.peak_bytes) = (card(), process.used_bytes);
                }
            }
        }
        self.found.retain(|pid, found| !(found.may_join && tracked.contains(pid)));
    }

    fn examine(&mut self, pid: u32, card: String, run_id: &str) {
        let Some(status) = Status::of(pid).filter(|_| descendants::includes(pid)) else { return };
        let mappings = pids::mappings(pid);
        let mappings = mappings.as_deref();
        // In a PID namespace of its own, a tracked process writes another number into its stats file.
        if mappings.is_some_and(|mappings| mappings.contains(run_id)) {
            self.found.remove(&pid);
            return;
        }
        let has_left = |mappings: &str| {
            mappings.is_empty() || (self.tracked_at.contains_key(&pid) && !pids::shows_driver(mappings))
        };
        if status.name == MPS_SERVER || mappings.is_some_and(has_left) || self.found.len() >= MOST_KEPT {
            return;
        }
        // The mappings of a process that ends while they are read are cut short, and may lack its stats file.
        if has_ended(pid) {
            return;
        }
        let may_join = mappings.is_none_or(|mappings| mappings.contains(TRACKER_LIBRARY));
        self.found.entry(pid).or_insert(Found {
            name: status.name,
            card,
            peak_bytes: None,
            since: Instant::now(),
            may_join,
        });
    }

    pub fn warnings(&self, job_has_ended: bool) -> Vec<Warning> {
        // NVML gives the host's PIDs, so any that equals one of the container's does so by chance.
        if self.pids_agree == Some(false) && pids::in_container() {
            return Vec::new();
        }
        let is_certain = |found: &Found| job_has_ended || !found.may_join || found.since.elapsed() > LISTING_LAG;
        self.found.iter().filter(|(_, found)| is_certain(found)).map(|(&pid, found)| found.warning(pid)).collect()
    }
}

/// A process loses its mappings a moment before it becomes a zombie.
fn has_ended(pid: u32) -> bool {
    pids::mappings(pid).is_some_and(|mappings| mappings.is_empty())
        || Status::of(pid).is_none_or(|status| status.zombie)
}

impl Found {
    fn warning(&self, pid: u32) -> Warning {
        let Self { name, card, .. } = self;
        let amount = self.peak_bytes.map_or("memory".into(), |bytes| Size(bytes).to_string());
        let advice = match self.may_join {
            true => "the tracker saw none of its calls",
            false => {
                "it started without the tracker, so keep LD_PRELOAD set, or put `gpualloc run` inside its launcher"
            }
        };
        Warning::new(
            WarningCode::UntrackedProcess,
            format!("{name} (pid {pid}) held {amount} on {card} that is not counted; {advice}"),
        )
    }
}
