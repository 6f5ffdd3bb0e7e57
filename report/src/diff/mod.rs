//! What changed between two reports. These types are also the JSON that `diff --json` prints.

mod contents;
mod pairing;
mod sites;

use std::collections::BTreeMap;

pub use contents::{CategoryChange, ModuleChange};
use serde::Serialize;
pub use sites::{LineChange, SiteChange};

use crate::format::{Counter, Layer, Layers, Library, Placed, Report};
use crate::wording::Names;

#[derive(Serialize)]
pub struct Diff {
    format: &'static str,
    version: u32,
    /// The reports are two moments of one run.
    pub same_run: bool,
    /// Either of them is.
    pub simulated: bool,
    /// Both of them are.
    pub complete: bool,
    pub parts: Vec<Part>,
}

/// One process on one device, one process's host memory, or the whole job's fullest device.
#[derive(Default, Serialize)]
pub struct Part {
    pub name: String,
    pub layers: Vec<LayerChange>,
    /// Only those that changed.
    pub categories: Vec<CategoryChange>,
    pub modules: Vec<ModuleChange>,
    pub libraries: Vec<LibraryChange>,
    pub sites: Vec<SiteChange>,
}

/// What is absent from one report counts as zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Change {
    pub old: u64,
    pub new: u64,
    pub change: i128,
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

impl Change {
    fn of<T>([old, new]: [Option<T>; 2], bytes: impl Fn(T) -> u64) -> Self {
        let (old, new) = (old.map_or(0, &bytes), new.map_or(0, &bytes));
        Self { old, new, change: i128::from(new) - i128::from(old) }
    }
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
            parts.push(Part { name: "the whole job on its fullest GPU".to_owned(), layers, ..Part::default() });
        }
        for pair in pairing::usages(old, new, same_run) {
            parts.push(on_device(pair, names, same_run));
        }
        for pair in pairing::processes(old, new, same_run) {
            let owner = pair[1].or(pair[0]).filter(|_| names.several_processes).map(|process| names.process(process));
            parts.push(Part {
                name: owner.map_or_else(|| "host memory".to_owned(), |owner| format!("{owner} in host memory")),
                layers: layers(pair.map(|process| Some(&process?.layers))),
                sites: sites::changes(pair.map(|process| process.map_or(&[][..], |process| &process.sites)), same_run),
                ..Part::default()
            });
        }
        parts.retain(|part| !part.layers.is_empty());
        let (simulated, complete) = (old.simulated || new.simulated, old.complete && new.complete);
        Self { format: "gpualloc-diff", version: 1, same_run, simulated, complete, parts }
    }
}

fn fullest_device(report: &Report) -> Option<&Layers<Counter>> {
    let layers = report.devices.iter().map(|device| &device.layers);
    layers.max_by_key(|layers| layers.get(&Layer::DRIVER).map(|counter| counter.peak_bytes))
}

fn on_device(pair: [Option<Placed>; 2], names: Names, same_run: bool) -> Part {
    let usages = pair.map(|placed| Some(placed?.usage));
    Part {
        name: pair[1].or(pair[0]).map(|placed| names.usage(placed)).unwrap_or_default(),
        layers: layers(usages.map(|usage| Some(&usage?.layers))),
        categories: contents::categories(pair),
        modules: contents::modules(pair),
        libraries: libraries(usages.map(|usage| usage.map_or(&[][..], |usage| &usage.libraries))),
        sites: sites::changes(usages.map(|usage| usage.map_or(&[][..], |usage| &usage.sites)), same_run),
    }
}

/// Puts the items of the old and the new side that have the same key beside each other.
fn align<K: Ord, T>(sides: [impl IntoIterator<Item = (K, T)>; 2]) -> BTreeMap<K, [Option<T>; 2]> {
    let mut aligned: BTreeMap<K, [Option<T>; 2]> = BTreeMap::new();
    for (side, items) in sides.into_iter().enumerate() {
        for (key, item) in items {
            aligned.entry(key).or_default()[side] = Some(item);
        }
    }
    aligned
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
