//! Limits that fail a CI job. One that cannot be checked is not passed.

mod growth;
mod increase;
mod limit;
mod obstacles;

pub use growth::check_growth;
pub use increase::AllowedIncrease;
pub use limit::Limit;

use crate::format::{Category, Counter, Layer, Layers, Report, Site, WarningCode, total};
use crate::sites::Holding;
use crate::text::Size;
use crate::wording::Names;

/// A figure that a limit applies to.
struct Reading<'a> {
    bytes: u64,
    /// Such as `rank 3 on GPU 1`.
    place: String,
    sites: Vec<&'a Site>,
}

/// A message if the gate is broken or cannot be checked.
pub fn check_budget(report: &Report, limit: &Limit) -> Option<String> {
    let layer = limit.layer.clone().unwrap_or(Layer::DRIVER);
    let readings = peaks(report, &layer);
    let breach = breach(&readings, limit).map(|(reading, excess)| {
        format!("--budget {limit} is broken: {layer} peaked at {} ({}), {excess}", Size(reading.bytes), reading.place)
    });
    let cut_short = || Some(format!("the run {}", obstacles::cut_short(report)?));
    let obstacle = || layer_obstacle(report, &readings, &layer).or_else(cut_short);
    breach.or_else(|| Some(format!("--budget {limit} cannot be checked: {}", obstacle()?)))
}

/// A message if the gate is broken or cannot be checked.
pub fn check_leak(report: &Report, limit: &Limit) -> Option<String> {
    let unchecked = |reason: &str| format!("--max-leak {limit} cannot be checked: {reason}");
    if report.was_killed() {
        return Some(unchecked("the run was killed before it could free anything"));
    }
    let readings = unfreed(report, limit.layer.as_ref());
    if let Some((reading, excess)) = breach(&readings, limit) {
        let is_workspace = |site: &Site| site.category == Some(Category::Workspace.into());
        let holdings =
            Holding::of_sites(reading.sites.iter().copied().filter(|site| !is_workspace(site)), Site::unfreed_bytes);
        let largest = holdings.first().filter(|_| reading.sites.iter().any(|site| !site.stack.is_empty()));
        let workspaces = reading.sites.iter().filter(|site| is_workspace(site));
        let workspaces = match total(workspaces.map(|site| site.unfreed_bytes())) {
            0 => String::new(),
            bytes => format!("; {} is cuBLAS's workspaces, which PyTorch keeps and which are no leak", Size(bytes)),
        };
        return Some(format!(
            "--max-leak {limit} is broken: {} was never freed ({}), {excess}{}{workspaces}",
            Size(reading.bytes),
            reading.place,
            largest.map_or_else(String::new, |holding| format!(
                "; {} came from {}",
                Size(holding.bytes),
                holding.label
            ))
        ));
    }
    if limit.layer.is_none() && report.warnings.iter().any(|warning| warning.code == WarningCode::LayerMissing) {
        return Some(unchecked("a framework's tensors could not be told from its cache; driver=SIZE checks the rest"));
    }
    layer_obstacle(report, &readings, limit.layer.as_ref().unwrap_or(&Layer::DRIVER)).as_deref().map(unchecked)
}

/// The highest reading, if it is above the limit, and words for how far.
fn breach<'a>(readings: &'a [Reading<'a>], limit: &Limit) -> Option<(&'a Reading<'a>, String)> {
    let above = readings.iter().filter(|reading| reading.bytes > limit.size.0);
    let worst = above.clone().rev().max_by_key(|reading| reading.bytes)?;
    let others = match above.count() - 1 {
        0 => String::new(),
        others => format!("; {others} more went over too"),
    };
    Some((worst, format!("{} over{others}", Size(worst.bytes - limit.size.0))))
}

/// Why readings within the limit still prove nothing.
fn layer_obstacle(report: &Report, readings: &[Reading], layer: &Layer) -> Option<String> {
    let unused = || readings.is_empty().then(|| format!("never used the {layer} layer"));
    obstacle(report)
        .or_else(|| Some(format!("the run {}", unused().or_else(|| obstacles::partly_unseen(report, layer))?)))
}

/// Why a run proves nothing about any layer.
fn obstacle(report: &Report) -> Option<String> {
    if let Some(reason) = report.why_unreliable() {
        Some(format!("the run {reason}"))
    } else if report.exit.is_none() || report.processes.iter().any(|process| process.running) {
        Some("a process of the run had not ended".to_owned())
    } else {
        Some(format!("the run {}", obstacles::ran_out(report, None)?))
    }
}

fn peaks<'a>(report: &'a Report, layer: &Layer) -> Vec<Reading<'a>> {
    let names = Names::of(report);
    let jobs = report.devices.iter().map(|device| (&device.layers, names.device(device)));
    let hosts = report.processes.iter().map(|process| (&process.layers, names.process(process)));
    let usages = report.usages().into_iter().map(|joined| (&joined.usage.layers, names.usage(joined)));
    let all: Vec<_> = if *layer == Layer::DRIVER { jobs.collect() } else { hosts.chain(usages).collect() };
    let peak = |(layers, place): (&Layers<Counter>, String)| {
        Some(Reading { bytes: layers.get(layer)?.peak_bytes, place, sites: Vec::new() })
    };
    all.into_iter().filter_map(peak).collect()
}

/// For the processes that have ended.
fn unfreed<'a>(report: &'a Report, chosen: Option<&Layer>) -> Vec<Reading<'a>> {
    let names = Names::of(report);
    // What fills a program's own pool is not known, so `driver` has its blocks already.
    let by_default =
        |layer: &Layer| (layer.is_pool() && !layer.is_programs()) || [Layer::DRIVER, Layer::MANAGED].contains(layer);
    let counts = |layer: &Layer| chosen.map_or_else(|| by_default(layer), |chosen| chosen == layer);
    let counted_sites =
        |sites: &'a [Site]| sites.iter().filter(|site| counts(&site.layer) && !site.is_cache()).collect();
    let mut readings = Vec::new();
    for joined in report.usages().into_iter().filter(|joined| !joined.process.running) {
        let layers: Vec<&Layer> = joined.usage.layers.keys().filter(|layer| counts(layer)).collect();
        if !layers.is_empty() {
            let bytes = total(layers.iter().map(|layer| joined.usage.unfreed_bytes(layer)));
            readings.push(Reading { bytes, place: names.usage(joined), sites: counted_sites(&joined.usage.sites) });
        }
    }
    for process in report.processes.iter().filter(|process| !process.running) {
        readings.extend(process.layers.keys().filter(|layer| counts(layer)).map(|layer| Reading {
            bytes: process.unfreed_bytes(layer),
            place: names.process(process),
            sites: counted_sites(&process.sites),
        }));
    }
    readings
}
