//! Joins the reports of a job's nodes or ranks into one.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::mem;

use jiff::Timestamp;

use crate::format::{
    Counter, Device, FORMAT, Growth, Layer, LayerHistory, Layers, Process, Report, Usage, Uuid, VERSION, Warning,
    WarningCode, total,
};
use crate::verdicts::judge_job;

/// Two reports of one process, as nested runs make, agree on its start to well within this.
const SAME_START_S: f64 = 1.0;

/// There must be at least one.
pub fn merge(reports: Vec<Report>) -> Report {
    let mut reports = without_repeats(reports);
    if reports.len() == 1 {
        return reports.swap_remove(0);
    }
    reports.sort_by_key(|report| (report.processes.iter().filter_map(|process| process.rank).min(), report.started_at));
    let started_at = reports.iter().map(|report| report.started_at).min().unwrap_or_default();
    let mut job = Report {
        format: FORMAT.to_owned(),
        version: VERSION,
        command: reports[0].command.clone(),
        host: reports[0].host.clone(),
        started_at,
        simulated: reports.iter().any(|report| report.simulated),
        complete: reports.iter().all(|report| report.complete),
        warnings: merge_warnings(&reports),
        ..Report::default()
    };
    let mut ids = HashSet::new();
    for report in &mut reports {
        rebase(report, started_at);
        keep_ids_unique(report, &mut ids);
    }
    job.duration_s = reports.iter().map(|report| report.duration_s).fold(0.0, f64::max);
    // The first failure is the likely cause of the others.
    let failed = reports.iter().filter(|report| report.exit.is_some() && !report.succeeded());
    let first_failure = failed.min_by(|a, b| a.duration_s.total_cmp(&b.duration_s));
    job.exit = first_failure.or(reports.iter().find(|report| report.exit.is_none())).unwrap_or(&reports[0]).exit;

    let used_cuda = reports.iter().any(|report| !report.processes.is_empty());
    let mut cards: BTreeMap<(String, Option<u32>, Uuid), Vec<Device>> = BTreeMap::new();
    let mut indexes = HashMap::new();
    for report in reports {
        for device in report.devices {
            // Slurm gives each task its own view of the cards, so one card can come with several indexes.
            let index = *indexes.entry((device.host.clone(), device.uuid.clone())).or_insert(device.nvml_index);
            cards.entry((device.host.clone(), index, device.uuid.clone())).or_default().push(device);
        }
        job.idle_devices.extend(report.idle_devices);
        job.processes.extend(report.processes);
        job.warnings.extend(
            report.warnings.into_iter().filter(|warning| !used_cuda || warning.code != WarningCode::NoCudaActivity),
        );
    }
    let mut users: HashMap<_, Vec<(&Process, &Usage)>> = HashMap::new();
    for process in &job.processes {
        for usage in &process.devices {
            users.entry((process.host.clone(), usage.uuid.clone())).or_default().push((process, usage));
        }
    }
    let joined = cards
        .into_iter()
        .map(|((host, _, uuid), views)| join_views(views, users.get(&(host, uuid)).map_or(&[], Vec::as_slice)));
    job.devices = joined.collect();
    judge_job(&mut job);
    job
}

fn seconds(later: Timestamp, earlier: Timestamp) -> f64 {
    later.duration_since(earlier).as_secs_f64()
}

/// Drops what is there twice: a file named twice, an earlier moment of a run, or a part of a report merged before.
fn without_repeats(mut reports: Vec<Report>) -> Vec<Report> {
    let fullness = |report: &Report| (report.processes.len(), report.exit.is_some());
    reports.sort_by(|a, b| fullness(b).cmp(&fullness(a)).then(b.duration_s.total_cmp(&a.duration_s)));
    let mut runs = HashSet::new();
    let mut starts: HashMap<_, Vec<f64>> = HashMap::new();
    reports.retain_mut(|report| {
        let is_new_run = runs.insert((report.run_id.clone(), report.host.clone(), report.started_at));
        if report.processes.is_empty() {
            return is_new_run;
        }
        let offset_s = seconds(report.started_at, Timestamp::UNIX_EPOCH);
        report.processes.retain(|process| {
            let known = starts.entry((process.host.clone(), process.id.clone(), process.rank)).or_default();
            let start_s = offset_s + process.started_s;
            let is_new = !known.iter().any(|known_s| (known_s - start_s).abs() < SAME_START_S);
            known.extend(is_new.then_some(start_s));
            is_new
        });
        !report.processes.is_empty()
    });
    reports
}

/// Signs that the files are not the whole of one job.
fn merge_warnings(reports: &[Report]) -> Vec<Warning> {
    let mut warnings = Vec::new();
    let mut warn = |code: WarningCode, message: String| warnings.push(Warning::new(code, message));
    let ranks: BTreeSet<u32> =
        reports.iter().flat_map(|report| &report.processes).filter_map(|process| process.rank).collect();
    if let Some(((first, _), &last)) = (0..).zip(&ranks).find(|(expected, rank)| expected != *rank).zip(ranks.last()) {
        let missing = u64::from(last) + 1 - ranks.len() as u64;
        let more = if missing > 1 { format!(" and {} more", missing - 1) } else { String::new() };
        warn(
            WarningCode::RankMissing,
            format!("these reports show no CUDA use by rank {first}{more}; is a file missing?"),
        );
    }
    let last_start = reports.iter().map(|report| report.started_at).max().unwrap_or_default();
    let apart_s = |report: &Report| seconds(last_start, report.started_at) - report.duration_s;
    if reports.iter().any(|report| apart_s(report) > 60.0) {
        let message =
            "these reports are not all from the same time, and are shown as one job; `gpualloc diff` compares two";
        warn(WarningCode::SeparateRuns, message.to_owned());
    }
    if reports.iter().any(|report| report.simulated != reports[0].simulated) {
        warn(WarningCode::SeparateRuns, "only some of these reports are of simulated GPUs".to_owned());
    }
    warnings
}

/// Makes every time count from `started_at`.
fn rebase(report: &mut Report, started_at: Timestamp) {
    let offset_s = seconds(report.started_at, started_at);
    let shift = |time_s: &mut f64| *time_s += offset_s;
    let shift_peaks =
        |layers: &mut Layers<Counter>| layers.values_mut().flat_map(|counter| &mut counter.peak_at_s).for_each(shift);
    let shift_growth =
        |lists: [&mut Vec<Growth>; 2]| lists.into_iter().flatten().for_each(|line| shift(&mut line.since_s));
    let shift_history = |history: &mut LayerHistory| {
        history.stretches.iter_mut().chain([&mut history.now]).for_each(|at| shift(&mut at.at_s));
    };
    shift(&mut report.duration_s);
    report.devices.iter_mut().for_each(|device| shift_peaks(&mut device.layers));
    for process in &mut report.processes {
        shift(&mut process.started_s);
        process.ended_s.iter_mut().for_each(shift);
        shift_peaks(&mut process.layers);
        shift_growth([&mut process.growth, &mut process.possible_growth]);
        process.histories.iter_mut().for_each(shift_history);
        for usage in &mut process.devices {
            shift(&mut usage.timeline.start_s);
            usage.timeline.steps.iter_mut().for_each(|end| shift(&mut end.ended_s));
            usage.last_alloc_s.iter_mut().for_each(shift);
            shift_peaks(&mut usage.layers);
            usage.threads.iter_mut().for_each(|thread| shift_peaks(&mut thread.layers));
            shift_growth([&mut usage.growth, &mut usage.possible_growth]);
            usage.histories.iter_mut().for_each(shift_history);
            for failure in &mut usage.failures {
                shift(&mut failure.at_s);
                shift_growth([&mut failure.growth, &mut failure.possible_growth]);
                failure.progress.iter_mut().for_each(|at| shift(&mut at.at_s));
                failure.earlier_failure.iter_mut().for_each(|earlier| shift(&mut earlier.at_s));
            }
        }
    }
}

/// Containers can have the same host name and the same PIDs.
fn keep_ids_unique(report: &mut Report, taken: &mut HashSet<String>) {
    for process in &mut report.processes {
        while !taken.insert(process.id.clone()) {
            let renamed = format!("{}#{}", process.id, taken.len());
            let former = Some(mem::replace(&mut process.id, renamed));
            for warning in report.warnings.iter_mut().filter(|warning| warning.process == former) {
                warning.process = Some(process.id.clone());
            }
        }
    }
}

/// One card as each report saw it. No report saw the others' processes, so their peak together is an estimate.
fn join_views(mut views: Vec<Device>, users: &[(&Process, &Usage)]) -> Device {
    let counters: Vec<Counter> = views.iter().filter_map(|view| view.layers.get(&Layer::DRIVER).cloned()).collect();
    let mut device = views.swap_remove(0);
    let Some(highest) = counters.iter().max_by_key(|counter| counter.peak_bytes) else { return device };
    let sum = |figure: fn(&Counter) -> Option<u64>| counters.iter().map(figure).collect::<Option<Vec<_>>>().map(total);
    let mut joined = Counter {
        live_bytes: total(counters.iter().map(|counter| counter.live_bytes)),
        allocs: sum(|counter| counter.allocs),
        frees: sum(|counter| counter.frees),
        exact: counters.iter().all(|counter| counter.exact),
        ..highest.clone()
    };
    if counters.len() > 1 {
        let (together_bytes, at_s) = highest_sum(users);
        let together_bytes = together_bytes.min(total(counters.iter().map(|counter| counter.peak_bytes)));
        if together_bytes > joined.peak_bytes {
            joined = Counter { peak_bytes: together_bytes, peak_at_s: Some(at_s), exact: false, ..joined };
        }
    }
    device.layers.insert(Layer::DRIVER, joined);
    device
}

/// The highest sum of the users' `driver` timelines, and when. Each value is the highest of its interval, so this is
/// never below the truth.
fn highest_sum(users: &[(&Process, &Usage)]) -> (u64, f64) {
    let mut steps: Vec<(f64, i128)> = Vec::new();
    for (process, usage) in users {
        let timeline = &usage.timeline;
        let end_s = process.ended_s.unwrap_or(f64::INFINITY).max(process.started_s);
        let only_peak = vec![Some(usage.peak_bytes(&Layer::DRIVER))];
        let values = timeline.layers.get(&Layer::DRIVER).filter(|values| !values.is_empty()).unwrap_or(&only_peak);
        let mut level = 0;
        for (index, bytes) in
            values.iter().enumerate().filter_map(|(index, bytes)| Some((index, i128::from((*bytes)?))))
        {
            if bytes != level {
                let at_s = (timeline.start_s + index as f64 * timeline.interval_s).max(process.started_s).min(end_s);
                steps.push((at_s, bytes - mem::replace(&mut level, bytes)));
            }
        }
        steps.push((end_s, -level));
    }
    steps.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (mut level, mut highest) = (0, (0, 0.0));
    for instant in steps.chunk_by(|a, b| a.0 == b.0) {
        level += instant.iter().map(|(_, step)| step).sum::<i128>();
        if level > highest.0 {
            highest = (level, instant[0].0);
        }
    }
    (highest.0.try_into().unwrap_or(u64::MAX), highest.1)
}
