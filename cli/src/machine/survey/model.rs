//! A survey, as `devices --json` prints it. What is unknown is `None`, never 0.

use gpualloc_report::{Process, Report, Usage, Uuid};
use jiff::Timestamp;
use serde::Serialize;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Survey {
    pub time: Timestamp,
    pub simulated: bool,
    pub devices: Vec<Device>,
    /// The tracked jobs on these devices that this user may see.
    #[serde(skip)]
    pub jobs: Vec<Report>,
    /// How many requests wait in the queue.
    #[serde(skip)]
    pub waiting: Option<usize>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Device {
    #[serde(skip)]
    pub label: String,
    pub index: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mig_instance: Option<u32>,
    pub uuid: Option<Uuid>,
    pub name: Option<String>,
    pub error: Option<String>,
    pub total_bytes: Option<u64>,
    pub used_bytes: Option<u64>,
    pub free_bytes: Option<u64>,
    pub reserved_bytes: Option<u64>,
    pub peak_used_bytes: Option<u64>,
    /// What jobs have claimed and not yet allocated.
    pub claimed_bytes: Option<u64>,
    pub utilization_percent: Option<u32>,
    pub processes: Vec<Occupant>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nvlink: Option<Vec<Link>>,
}

/// A process that NVML lists. It has no user or command if it has ended or is outside this container.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Occupant {
    pub pid: u32,
    pub user: Option<String>,
    pub command: Option<String>,
    pub used_bytes: Option<u64>,
    pub tracked: bool,
    #[serde(skip)]
    pub words: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Link {
    pub link: u32,
    pub rx_bytes_per_s: Option<u64>,
    pub tx_bytes_per_s: Option<u64>,
}

/// A running process of a tracked job, on one device.
#[derive(Clone, Copy)]
pub struct Tracked<'a> {
    pub job: &'a Report,
    pub process: &'a Process,
    pub usage: &'a Usage,
}

pub fn tracked_on<'a>(jobs: &'a [Report], uuid: &'a Option<Uuid>) -> impl Iterator<Item = Tracked<'a>> {
    let processes = jobs.iter().flat_map(|job| job.processes.iter().map(move |process| (job, process)));
    processes.filter(|(_, process)| process.running).filter_map(|(job, process)| {
        let usage = process.devices.iter().find(|usage| Some(&usage.uuid) == uuid.as_ref())?;
        Some(Tracked { job, process, usage })
    })
}
