//! What a try's processes have said of themselves, in files in the machine's folder.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use gpualloc_report::{Process, Report};
use serde::{Deserialize, Serialize};

/// Names a file to which sim/preload adds the PID of each process that exits with 0.
pub const SUCCESSES_VARIABLE: &str = "GPUALLOC_SIM_SUCCESSES";
pub const SUCCESSES_FILE: &str = "successes";
/// Lets the simulator's Python shorten the job.
pub const WHOLE_JOB_VARIABLE: &str = "GPUALLOC_SIM_WHOLE_JOB";

/// One PyTorch process's, as sim/python/gpualloc_sim/seen.py writes it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Evidence {
    pub has_steps: bool,
    /// With no work since the step before.
    pub idle_steps: u64,
    pub evaluations: u64,
    pub epochs: u64,
    pub skipped_batches: u64,
    /// The rest of an epoch was not loaded, since its batches so far had one shape.
    pub assumed_equal: bool,
    pub is_enough: bool,
    /// By a code: what was not seen, and what would settle it.
    pub unseen: BTreeMap<String, String>,
}

/// Of the processes that have used a GPU.
#[derive(Default, Serialize, Deserialize)]
pub struct Seen {
    pub evidence: BTreeMap<u32, Evidence>,
    /// By the slowest of the running processes that train, or else by the one that got furthest.
    pub steps: u64,
    /// Each running process that trains has said so, and there is one.
    pub is_enough: bool,
    /// Those that have crashed or been killed.
    pub failed: Vec<u32>,
    /// Those that hold memory, and have neither taken a step nor run a model.
    pub starting: Vec<u32>,
}

impl Seen {
    /// `report` must have been made before this is called, so that a process has had its last word when it has ended.
    pub fn read(machine: &Path, report: &Report) -> Self {
        let read = |name: &str| fs::read_to_string(machine.join(name)).unwrap_or_default();
        let on_gpu =
            || report.processes.iter().filter(|process| process.devices.iter().any(|one| one.main_layer().is_some()));
        let of = |process: &Process| {
            Some((process.pid, serde_json::from_str(&read(&format!("seen-{}", process.pid))).ok()?))
        };
        let evidence: BTreeMap<u32, Evidence> = on_gpu().filter_map(of).collect();
        let steps_of = |process: &Process| {
            process.steps.unwrap_or(0).saturating_sub(evidence.get(&process.pid).map_or(0, |one| one.idle_steps))
        };
        let steps =
            |running| on_gpu().filter(move |one| one.running == running).map(steps_of).filter(|&steps| steps > 0);
        let successes: BTreeSet<u32> =
            read(SUCCESSES_FILE).split_whitespace().filter_map(|pid| pid.parse().ok()).collect();
        let is_starting = |process: &&Process| {
            let has_passes = process.devices.iter().flat_map(|usage| &usage.histories).any(|one| one.now.passes > 0);
            process.running && steps_of(process) == 0 && !has_passes
        };
        let training = on_gpu().filter(|process| process.running && steps_of(process) > 0);
        let is_enough = training.filter_map(|process| Some(evidence.get(&process.pid)?.is_enough)).min();
        Self {
            is_enough: is_enough.unwrap_or(false),
            steps: steps(true).min().or_else(|| steps(false).max()).unwrap_or(0),
            failed: on_gpu().filter(|one| !one.running && !successes.contains(&one.pid)).map(|one| one.pid).collect(),
            starting: on_gpu().filter(is_starting).map(|process| process.pid).collect(),
            evidence,
        }
    }

    /// The most that any process has had.
    pub fn most(&self, count: fn(&Evidence) -> u64) -> u64 {
        self.evidence.values().map(count).max().unwrap_or(0)
    }
}
