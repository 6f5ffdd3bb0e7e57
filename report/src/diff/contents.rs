//! What changed in what the memory is. A side that recorded no categories is not taken to have had none.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Change, align};
use crate::format::{Category, JoinedUsage, Layer, Open, folded_path, total};

#[derive(Serialize)]
pub struct CategoryChange {
    pub layer: Layer,
    pub name: Open<Category>,
    /// On both sides.
    pub exact: bool,
    pub at_peak_bytes: Change,
    pub live_bytes: Change,
}

#[derive(Serialize)]
pub struct ModuleChange {
    /// With `*` for each index.
    pub path: String,
    /// Its own, without its children's.
    pub at_peak_bytes: Change,
}

fn are_recorded(pair: [Option<JoinedUsage>; 2]) -> bool {
    pair.iter().flatten().all(|joined| !joined.usage.categories.is_empty())
}

pub fn categories(pair: [Option<JoinedUsage>; 2]) -> Vec<CategoryChange> {
    let sides = pair.map(|joined| joined.into_iter().flat_map(|joined| &joined.usage.categories));
    let aligned = align(sides.map(|side| side.map(|one| ((&one.layer, &one.name), one))));
    let changes = aligned.into_iter().filter(|_| are_recorded(pair)).map(|((layer, name), pair)| CategoryChange {
        layer: layer.clone(),
        name: name.clone(),
        exact: pair.iter().flatten().all(|one| one.exact),
        at_peak_bytes: Change::of(pair, |one| one.at_peak_bytes),
        live_bytes: Change::of(pair, |one| one.live_bytes),
    });
    changes.filter(|one| one.at_peak_bytes.change != 0 || one.live_bytes.change != 0).collect()
}

pub fn modules(pair: [Option<JoinedUsage>; 2]) -> Vec<ModuleChange> {
    if !are_recorded(pair) || pair.iter().flatten().any(|joined| joined.process.folded) {
        return Vec::new();
    }
    let by_path = |joined: Option<JoinedUsage>| {
        let mut sums: BTreeMap<String, u64> = BTreeMap::new();
        for module in joined.iter().flat_map(|joined| &joined.usage.modules) {
            let sum = sums.entry(folded_path(&module.path)).or_default();
            *sum = sum.saturating_add(total(module.at_peak_bytes.values().copied()));
        }
        sums
    };
    let changes = align(pair.map(by_path)).into_iter();
    let changes = changes.map(|(path, pair)| ModuleChange { path, at_peak_bytes: Change::of(pair, |bytes| bytes) });
    changes.filter(|one| one.at_peak_bytes.change != 0).collect()
}
