//! What a device's memory is: its categories and modules, summed from the shares of its sites.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gpualloc_report::{Categories, Category, CategoryUsage, Layer, Module, total};
use gpualloc_stats::layout::CATEGORIES;
use gpualloc_stats::read::{CounterSet, SiteShare, Snapshot};

/// More than gradients are ever accumulated over.
const MOST_PASSES_OF_A_STEP: u64 = 1024;

fn shares(counter_set: &CounterSet) -> impl Iterator<Item = &SiteShare> {
    counter_set.sites.iter().flat_map(|site| &site.shares)
}

pub fn has_categories(counter_set: &CounterSet) -> bool {
    shares(counter_set).any(|share| share.category.is_some())
}

/// ggml says itself what each buffer is for, so nothing is guessed there.
pub fn are_exact(counter_set: &CounterSet) -> bool {
    counter_set.categories_exact || counter_set.layer == Layer::GGML.name()
}

/// Also true of a program that died before its first step could end, but not of a long loop that has no optimizer.
pub fn shows_training(snapshot: &Snapshot) -> bool {
    let mut all = snapshot.devices.iter().flat_map(|device| &device.counter_sets).flat_map(shares);
    let of_training = [Category::Activations, Category::Gradients, Category::Optimizer];
    let may_be_one_step = snapshot.header.passes <= MOST_PASSES_OF_A_STEP;
    snapshot.header.steps > 0 || may_be_one_step && all.any(|share| of_training.contains(&category_of(share)))
}

/// In a layer that has categories, a block without one counts as `other`, so that they add up.
pub fn category_of(share: &SiteShare) -> Category {
    share.category.unwrap_or(Category::Other)
}

/// Now or at the peak, whichever is more.
pub fn held_bytes(share: &SiteShare) -> u64 {
    share.at_peak_bytes.max(share.live_bytes)
}

/// In the order of [`Category::ALL`].
pub fn sums(counter_set: &CounterSet, figure: fn(&SiteShare) -> u64) -> [u64; CATEGORIES] {
    Category::ALL.map(|category| total(shares(counter_set).filter(|share| category_of(share) == category).map(figure)))
}

/// Each category that a block has had.
pub fn categories(counter_sets: &[CounterSet]) -> Vec<CategoryUsage> {
    let mut rows = Vec::new();
    for counter_set in counter_sets.iter().filter(|counter_set| has_categories(counter_set)) {
        let (live, at_peak) = (sums(counter_set, |one| one.live_bytes), sums(counter_set, |one| one.at_peak_bytes));
        let was_used = |category: &Category| shares(counter_set).any(|share| category_of(share) == *category);
        rows.extend(Category::ALL.into_iter().filter(was_used).map(|category| CategoryUsage {
            layer: Layer::named(&counter_set.layer),
            name: category.into(),
            live_bytes: live[category as usize],
            at_peak_bytes: at_peak[category as usize],
            exact: are_exact(counter_set),
        }));
    }
    rows
}

/// Those that held anything at the peak, largest first.
pub fn modules(counter_sets: &[CounterSet]) -> Vec<Module> {
    let mut by_module: BTreeMap<_, Categories<u64>> = BTreeMap::new();
    for share in counter_sets.iter().flat_map(shares).filter(|share| share.at_peak_bytes > 0) {
        if let Some(module) = &share.module {
            let bytes = by_module.entry(module).or_default().entry(category_of(share).into()).or_default();
            *bytes = bytes.saturating_add(share.at_peak_bytes);
        }
    }
    let mut modules: Vec<Module> = by_module
        .into_iter()
        .map(|(module, at_peak_bytes)| Module { path: module.path.clone(), class: module.class.clone(), at_peak_bytes })
        .collect();
    modules.sort_by_cached_key(|module| Reverse(total(module.at_peak_bytes.values().copied())));
    modules
}

/// For the layer with the highest peak among those that have categories.
pub fn timeline(counter_sets: &[CounterSet], elapsed_ns: u64) -> Categories<Vec<u64>> {
    let categorised = counter_sets.iter().filter(|counter_set| has_categories(counter_set));
    let intervals = categorised.max_by_key(|counter_set| counter_set.totals.peak_bytes).and_then(|counter_set| {
        let (live, at_peak) = (sums(counter_set, |one| one.live_bytes), sums(counter_set, |one| one.at_peak_bytes));
        counter_set.timeline.categories(elapsed_ns, live, at_peak)
    });
    let values = |category: Category| {
        let values: Vec<u64> = intervals.iter().flatten().map(|bytes| bytes[category as usize]).collect();
        values.iter().any(|bytes| *bytes > 0).then(|| (category.into(), values))
    };
    Category::ALL.into_iter().filter_map(values).collect()
}

pub fn by_name(bytes: [u64; CATEGORIES]) -> Categories<u64> {
    let held = Category::ALL.into_iter().zip(bytes).filter(|(_, bytes)| *bytes > 0);
    held.map(|(category, bytes)| (category.into(), bytes)).collect()
}
