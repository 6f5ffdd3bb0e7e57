//! The list of processes: those that NVML lists joined with those that are tracked, in the chosen order.

use std::cmp::Reverse;

use gpualloc_report::Layer;
use gpualloc_report::wording::short_command;

use crate::machine::survey::table::UNKNOWN_OWNER;
use crate::machine::survey::{Survey, Tracked, tracked_on};
use crate::system::{pids, users};

#[derive(Clone, Debug, Default)]
pub struct Row {
    /// The card's place in the survey.
    pub device: usize,
    pub pid: u32,
    pub user: Option<String>,
    pub command: String,
    pub used_bytes: Option<u64>,
    pub inside: Option<Inside>,
}

/// What only the tracker knows.
#[derive(Clone, Debug)]
pub struct Inside {
    /// The process's id in its job's report.
    pub process: String,
    /// What its frameworks have handed out, or all that it has taken where it has none.
    pub in_use_bytes: u64,
    pub taken_bytes: u64,
    pub since_alloc_s: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    #[default]
    Gpu,
    Memory,
    Unused,
    LastAlloc,
    User,
    Pid,
}

impl Order {
    pub fn next(self) -> Self {
        match self {
            Self::Gpu => Self::Memory,
            Self::Memory => Self::Unused,
            Self::Unused => Self::LastAlloc,
            Self::LastAlloc => Self::User,
            Self::User => Self::Pid,
            Self::Pid => Self::Gpu,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Gpu => "GPU",
            Self::Memory => "memory",
            Self::Unused => "unused",
            Self::LastAlloc => "last alloc",
            Self::User => "user",
            Self::Pid => "PID",
        }
    }

    pub fn sort(self, rows: &mut [Row]) {
        let memory = |row: &Row| row.used_bytes.or(row.inside.as_ref().map(|inside| inside.taken_bytes));
        rows.sort_by_key(|row| (Reverse(memory(row)), row.pid, row.device));
        match self {
            Self::Gpu => rows.sort_by_key(|row| row.device),
            Self::Memory => {}
            Self::Unused => rows.sort_by_key(|row| {
                Reverse(row.inside.as_ref().map(|inside| inside.taken_bytes.saturating_sub(inside.in_use_bytes)))
            }),
            Self::LastAlloc => rows.sort_by_key(|row| {
                Reverse(row.inside.as_ref().and_then(|inside| inside.since_alloc_s).map(|seconds| seconds as u64))
            }),
            Self::User => rows.sort_by_key(|row| (row.user.is_none(), row.user.clone())),
            Self::Pid => rows.sort_by_key(|row| row.pid),
        }
    }
}

pub fn of(survey: &Survey) -> Vec<Row> {
    let mut rows = Vec::new();
    for (at, device) in survey.devices.iter().enumerate() {
        let tracked: Vec<_> = tracked_on(&survey.jobs, &device.uuid).collect();
        rows.extend(device.processes.iter().filter(|occupant| !occupant.tracked).map(|occupant| Row {
            device: at,
            pid: occupant.pid,
            user: occupant.user.clone(),
            command: if occupant.user.is_some() { short_command(&occupant.words) } else { UNKNOWN_OWNER.to_owned() },
            used_bytes: occupant.used_bytes,
            inside: None,
        }));
        // A tracked process has its row even where NVML lists it under another number.
        rows.extend(tracked.into_iter().map(|tracked| {
            let pid = tracked.process.pid;
            let listed = device.processes.iter().find(|occupant| occupant.tracked && occupant.pid == pid);
            let user = || pids::Status::of(pid).map(|status| users::name(status.uid));
            Row {
                device: at,
                pid,
                user: listed.map_or_else(user, |occupant| occupant.user.clone()),
                command: short_command(&tracked.process.command),
                used_bytes: listed.and_then(|occupant| occupant.used_bytes),
                inside: Some(Inside::of(tracked)),
            }
        }));
    }
    rows
}

impl Inside {
    pub fn of(Tracked { job, process, usage }: Tracked) -> Self {
        let taken_bytes = usage.layers.get(&Layer::DRIVER).map_or(0, |counter| counter.live_bytes);
        // A pool that sits on another pool is already in that one's figure.
        let frameworks = usage.layers.iter().filter(|(layer, _)| layer.parent() == Some(Layer::DRIVER));
        let in_use_bytes = frameworks.map(|(_, counter)| counter.live_bytes).reduce(u64::saturating_add);
        Self {
            process: process.id.clone(),
            in_use_bytes: in_use_bytes.unwrap_or(taken_bytes),
            taken_bytes,
            since_alloc_s: usage.last_alloc_s.map(|at_s| (job.duration_s - at_s).max(0.0)),
        }
    }

    /// In its largest unit, so that an idle screen seldom changes.
    pub fn last_alloc(&self) -> String {
        match self.since_alloc_s.map(|seconds| seconds as u64) {
            None => "never".to_owned(),
            Some(..2) => "now".to_owned(),
            Some(seconds @ ..120) => format!("{seconds}s ago"),
            Some(seconds @ ..7200) => format!("{}m ago", seconds / 60),
            Some(seconds @ ..172_800) => format!("{}h ago", seconds / 3600),
            Some(seconds) => format!("{}d ago", seconds / 86400),
        }
    }
}
