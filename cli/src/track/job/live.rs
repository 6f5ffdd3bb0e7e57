//! The jobs that are running, as other commands see them.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use gpualloc_report::{Layer, Report, Uuid, Warning, WarningCode};
use gpualloc_stats::read::StatsReader;

use super::{Description, Detail, Folder, Monitor, clock, server};
use crate::system::{folders, pids};

const KEEPERS_PATIENCE_NS: u64 = 5_000_000_000;
const KEEPERS_POLL: Duration = Duration::from_millis(50);

pub struct Live {
    folder: Arc<Folder>,
    description: Description,
}

/// This user's, or everyone's for root. Oldest first.
pub fn list() -> Result<Vec<Live>> {
    let folders = folders::all_state()?.into_iter().flat_map(|state| Folder::all_in(&state)).filter(Folder::is_in_use);
    let describe = |folder: Folder| Some(Live { description: folder.description().ok()?, folder: Arc::new(folder) });
    let mut jobs: Vec<Live> = folders.filter_map(describe).collect();
    jobs.sort_by_key(|job| job.description.started_at);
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

    /// Has each of its processes search for keepers. False if one has not within a few seconds: a process notices the
    /// request only when it next works with a tensor or an array.
    pub fn ask_for_keepers(&self) -> bool {
        let asked_ns = clock::now_ns();
        let is_behind = |name: &String| {
            let Ok(file) = StatsReader::open(&self.folder.file(name)) else { return false };
            let sets = file.snapshot().unwrap_or_default().devices.into_iter().flat_map(|device| device.counter_sets);
            let mut searchable = sets.filter(|set| [Layer::TORCH, Layer::JAX].contains(&Layer::named(&set.layer)));
            !file.has_ended() && searchable.any(|set| set.searches.iter().all(|search| search.record.at_ns < asked_ns))
        };
        let mut waiting: Vec<String> = self.folder.stats_file_names().collect();
        waiting.retain(|name| StatsReader::ask_for_keepers(&self.folder.file(name), asked_ns).is_ok());
        while !waiting.is_empty() && clock::now_ns() < asked_ns + KEEPERS_PATIENCE_NS {
            thread::sleep(KEEPERS_POLL);
            waiting.retain(is_behind);
        }
        waiting.is_empty()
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
