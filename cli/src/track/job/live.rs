//! The jobs that are running, as other commands see them.

use std::sync::Arc;
use std::thread;

use anyhow::Result;
use gpualloc_report::sorting::Sort;
use gpualloc_report::{Report, Uuid, Warning, WarningCode};

use super::{Description, Detail, Folder, Monitor, server};
use crate::system::{folders, pids};

pub struct Live {
    folder: Arc<Folder>,
    description: Description,
}

/// This user's, or everyone's for root. Oldest first.
pub fn list() -> Result<Vec<Live>> {
    let folders = folders::all_state()?.into_iter().flat_map(|state| Folder::all_in(&state)).filter(Folder::is_in_use);
    let describe = |folder: Folder| Some(Live { description: folder.description().ok()?, folder: Arc::new(folder) });
    let mut jobs: Vec<Live> = folders.filter_map(describe).collect();
    jobs.order_by_key(|job| job.description.started_at);
    Ok(jobs)
}

/// The reports of the jobs that use any of these cards. Live state that cannot be listed gives none, and no error.
pub fn reports_on(cards: &[&Uuid], simulated: bool, in_full: Option<&str>) -> Vec<Report> {
    read_on(cards, simulated, in_full, Detail::Totals)
}

/// The same, with each running process's categories.
pub fn categories_on(cards: &[&Uuid], simulated: bool, in_full: Option<&str>) -> Vec<Report> {
    read_on(cards, simulated, in_full, Detail::Categories)
}

fn read_on(cards: &[&Uuid], simulated: bool, in_full: Option<&str>, detail: Detail) -> Vec<Report> {
    let is_here = |report: &Report| report.devices.iter().any(|device| cards.contains(&&device.uuid));
    let read = |live: &Live| {
        let totals = Some(live.read(detail)).filter(is_here)?;
        let wanted = totals.processes.iter().any(|process| Some(process.id.as_str()) == in_full);
        Some(if wanted { live.report() } else { totals })
    };
    let mut jobs = list().unwrap_or_default();
    jobs.retain(|live| live.description().simulated == simulated);
    // All at once, because the question to a stopped job takes a while to time out.
    thread::scope(|scope| {
        let start = |live| thread::Builder::new().spawn_scoped(scope, move || read(live)).map_err(|_| live);
        let readers: Vec<_> = jobs.iter().map(start).collect();
        readers.into_iter().filter_map(|reader| reader.map_or_else(read, |thread| thread.join().ok()?)).collect()
    })
}

impl Live {
    pub fn report(&self) -> Report {
        self.read(Detail::Everything)
    }

    pub fn description(&self) -> &Description {
        &self.description
    }

    /// Whether `pid` is its `gpualloc run` or any process of it.
    pub fn includes(&self, pid: u32) -> bool {
        let counted =
            || self.read(Detail::Totals).processes.iter().any(|process| process.running && process.pid == pid);
        pids::descends_from(pid, self.description.pid) || counted()
    }

    fn read(&self, detail: Detail) -> Report {
        server::ask(&self.folder, self.description.pid, detail).unwrap_or_else(|_| {
            let mut monitor = Monitor::read_only(self.description.clone(), self.folder.clone());
            let message = "its gpualloc run is stopped or was killed, so processes that have ended may be missing";
            monitor.warn(Warning::new(WarningCode::Unattended, message));
            monitor.report(detail, None)
        })
    }
}
