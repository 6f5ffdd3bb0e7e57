//! What changed between two reports. These types are also the JSON that `diff --json` prints.

mod change;
mod contents;
mod pairing;
mod sites;

pub use change::Change;
use change::align;
pub use contents::{CategoryChange, ModuleChange};
use serde::Serialize;
pub use sites::{LineChange, SiteChange};

use crate::findings::OutOfMemory;
use crate::format::{Counter, JoinedUsage, Layer, Layers, Library, Report};
use crate::wording::Names;

#[derive(Serialize)]
pub struct Diff {
    format: &'static str,
    version: u32,
    /// The reports are two moments of one run.
    pub same_run: bool,
    /// Either report is simulated.
    pub simulated: bool,
    /// Both reports are complete.
    pub complete: bool,
    pub out_of_memory: RanOut,
    pub parts: Vec<Comparison>,
}

/// Which of the two runs was refused a request that no retry then met.
#[derive(Serialize)]
pub struct RanOut {
    pub old: bool,
    pub new: bool,
}

/// One process on one device, one process's host memory, or the whole job's fullest device.
#[derive(Default, Serialize)]
pub struct Comparison {
    pub name: String,
    pub layers: Vec<LayerChange>,
    /// Only those that changed.
    pub categories: Vec<CategoryChange>,
    pub modules: Vec<ModuleChange>,
    pub libraries: Vec<LibraryChange>,
    pub sites: Vec<SiteChange>,
}

#[derive(Serialize)]
pub struct LayerChange {
    pub layer: Layer,
    pub peak_bytes: Change,
    pub live_bytes: Change,
}

#[derive(Serialize)]
pub struct LibraryChange {
    pub name: String,
    pub at_peak_bytes: Change,
    pub live_bytes: Change,
}

impl Diff {
    pub fn between(old: &Report, new: &Report) -> Self {
        let same_run = (&old.run_id, &old.host, old.started_at) == (&new.run_id, &new.host, new.started_at);
        let (old_names, new_names) = (Names::of(old), Names::of(new));
        let names = Names {
            several_hosts: old_names.several_hosts || new_names.several_hosts,
            several_processes: old_names.several_processes || new_names.several_processes,
        };
        let mut parts = Vec::new();
        if names.several_processes {
            let layers = layers([old, new].map(fullest_device));
            parts.push(Comparison {
                name: "the whole job on its fullest GPU".to_owned(),
                layers,
                ..Comparison::default()
            });
        }
        for pair in pairing::usages(old, new, same_run) {
            parts.push(on_device(pair, names, same_run));
        }
        for pair in pairing::processes(old, new, same_run) {
            let owner = pair[1].or(pair[0]).filter(|_| names.several_processes).map(|process| names.process(process));
            parts.push(Comparison {
                name: owner.map_or_else(|| "host memory".to_owned(), |owner| format!("{owner} in host memory")),
                layers: layers(pair.map(|process| Some(&process?.layers))),
                sites: sites::changes(pair.map(|process| process.map_or(&[][..], |process| &process.sites)), same_run),
                ..Comparison::default()
            });
        }
        parts.retain(|comparison| !comparison.layers.is_empty());
        let (simulated, complete) = (old.simulated || new.simulated, old.complete && new.complete);
        let out_of_memory = RanOut { old: OutOfMemory::of(old).is_some(), new: OutOfMemory::of(new).is_some() };
        Self { format: "gpualloc-diff", version: 1, same_run, simulated, complete, out_of_memory, parts }
    }
}

fn fullest_device(report: &Report) -> Option<&Layers<Counter>> {
    let layers = report.devices.iter().map(|device| &device.layers);
    layers.max_by_key(|layers| layers.get(&Layer::DRIVER).map(|counter| counter.peak_bytes))
}

fn on_device(pair: [Option<JoinedUsage>; 2], names: Names, same_run: bool) -> Comparison {
    let usages = pair.map(|joined| Some(joined?.usage));
    Comparison {
        name: pair[1].or(pair[0]).map(|joined| names.usage(joined)).unwrap_or_default(),
        layers: layers(usages.map(|usage| Some(&usage?.layers))),
        categories: contents::categories(pair),
        modules: contents::modules(pair),
        libraries: libraries(usages.map(|usage| usage.map_or(&[][..], |usage| &usage.libraries))),
        sites: sites::changes(usages.map(|usage| usage.map_or(&[][..], |usage| &usage.sites)), same_run),
    }
}

fn layers(sides: [Option<&Layers<Counter>>; 2]) -> Vec<LayerChange> {
    let mut aligned = align(sides.map(|layers| layers.into_iter().flatten()));
    // A run that has used the device but was never sampled held an unknown amount, not none.
    if sides.iter().flatten().any(|layers| !layers.contains_key(&Layer::NVML)) {
        aligned.remove(&Layer::NVML);
    }
    let changes = aligned.into_iter().map(|(layer, pair)| LayerChange {
        layer: layer.clone(),
        peak_bytes: Change::of(pair, |counter| counter.peak_bytes),
        live_bytes: Change::of(pair, |counter| counter.live_bytes),
    });
    changes.collect()
}

fn libraries(sides: [&[Library]; 2]) -> Vec<LibraryChange> {
    let aligned = align(sides.map(|libraries| libraries.iter().map(|library| (&library.name, library))));
    let changes = aligned.into_iter().map(|(name, pair)| LibraryChange {
        name: name.clone(),
        at_peak_bytes: Change::of(pair, |library| library.at_peak_bytes),
        live_bytes: Change::of(pair, |library| library.live_bytes),
    });
    changes.filter(|library| library.at_peak_bytes.change != 0 || library.live_bytes.change != 0).collect()
}
