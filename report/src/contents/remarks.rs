//! The one thing that is most worth knowing about a category at the peak.

use std::collections::{BTreeMap, BTreeSet};

use super::{Branch, branches};
use crate::format::{Category, CategoryUsage, Largest, Layer, Site, Usage, folded_path, total};
use crate::sites::{Label, package_function};
use crate::text::Size;

/// A part of a category is worth naming if it is at least one in this many of its bytes.
const NOTABLE_PART: u64 = 3;
/// Sites come largest first, and naming one takes a look at every module.
const MOST_SITES: usize = 64;
/// More tensors of one shape than this are a model's repeated layers, of which their module says more.
const FEW_TENSORS: u64 = 4;

/// Such as `12.1 GiB in model.layers.*.mlp` or `2 × float32[8, 2048, 32000] in lm_head`.
pub fn remark(usage: &Usage, category: &CategoryUsage) -> Option<String> {
    let is_own = |site: &&Site| site.category.as_ref() == Some(&category.name) && site.at_peak_bytes > 0;
    let sites: Vec<&Site> = usage.sites_of(&category.layer).filter(is_own).collect();
    let tensors = || few_tensors(usage, &sites, category.at_peak_bytes);
    let module = || module(usage, category);
    match category.name.known()? {
        Category::KvCache => None,
        // Modules are known as of the framework's peak, when only the weights are surely the same.
        Category::Parameters if category.layer == Layer::DRIVER => module(),
        _ if category.layer == Layer::GGML => None,
        _ if category.layer == Layer::DRIVER => place(usage, &sites, category.at_peak_bytes),
        Category::Parameters | Category::Buffers | Category::Gradients | Category::Optimizer => module(),
        Category::Activations => tensors().or_else(module),
        Category::Temporaries => tensors().or_else(|| place(usage, &sites, category.at_peak_bytes)).or_else(module),
        _ => tensors().or_else(|| place(usage, &sites, category.at_peak_bytes)),
    }
}

fn is_notable(bytes: u64, all_bytes: u64) -> bool {
    bytes > 0 && bytes >= all_bytes / NOTABLE_PART
}

/// Leaves the size out where it would read the same as the category's.
fn part(bytes: u64, all_bytes: u64, separator: &str, words: String) -> String {
    let size = Size(bytes).to_string();
    if size == Size(all_bytes).to_string() { words } else { format!("{size}{separator} {words}") }
}

/// The deepest module that still has a notable part.
fn module(usage: &Usage, category: &CategoryUsage) -> Option<String> {
    let root = branches(&usage.modules);
    let bytes = |branch: &Branch| branch.at_peak_bytes.get(&category.name).copied().unwrap_or(0);
    let mut deepest = &root;
    while let Some(child) = deepest.children.iter().rev().max_by_key(|child| bytes(child))
        && is_notable(bytes(child), category.at_peak_bytes)
    {
        deepest = child;
    }
    let class = Some(deepest.class_holding(&category.name)).filter(|class| !class.is_empty());
    let name = match class {
        _ if deepest.path.is_empty() => return None,
        // The layers of a `Sequential` have only numbers for names.
        Some(class) if !deepest.path.contains(char::is_alphabetic) => format!("the {class} layers"),
        Some(class) => format!("{} ({class})", deepest.path),
        None => deepest.path.clone(),
    };
    Some(part(bytes(deepest), category.at_peak_bytes, "", format!("in {name}")))
}

/// A site gives only its largest block, so it counts here only if what it held is a whole number of those.
fn few_tensors(usage: &Usage, sites: &[&Site], all_bytes: u64) -> Option<String> {
    let mut by_size: BTreeMap<(u64, &str), Vec<(&Site, &Largest)>> = BTreeMap::new();
    for site in sites {
        if let Some(largest) = site.largest.as_ref().filter(|one| site.at_peak_bytes.checked_rem(one.bytes) == Some(0))
        {
            by_size.entry((largest.bytes, &largest.dtype)).or_default().push((site, largest));
        }
    }
    let bytes = |group: &[(&Site, _)]| total(group.iter().map(|(site, _)| site.at_peak_bytes));
    let group =
        by_size.values().max_by_key(|group| bytes(group)).filter(|group| is_notable(bytes(group), all_bytes))?;
    // Views of one tensor have its size and other shapes, of which the longest says most.
    let (_, largest) = group.iter().max_by_key(|(_, largest)| largest.shape.len())?;
    let number = Some(bytes(group) / largest.bytes).filter(|number| *number <= FEW_TENSORS)?;
    let places: BTreeSet<String> = group.iter().map(|(site, _)| place_of(usage, site)).collect();
    let places = if places.len() > 2 { String::new() } else { format!(" {}", Vec::from_iter(places).join(" and ")) };
    let number = if number == 1 { String::new() } else { format!("{number} × ") };
    Some(part(bytes(group), all_bytes, ":", format!("{number}{largest}{places}")))
}

fn place(usage: &Usage, sites: &[&Site], all_bytes: u64) -> Option<String> {
    let mut sums: BTreeMap<String, u64> = BTreeMap::new();
    for site in sites.iter().filter(|site| !site.stack.is_empty()).take(MOST_SITES) {
        let sum = sums.entry(place_of(usage, site)).or_default();
        *sum = sum.saturating_add(site.at_peak_bytes);
    }
    let (place, bytes) = sums.into_iter().max_by_key(|(_, bytes)| *bytes)?;
    is_notable(bytes, all_bytes).then(|| part(bytes, all_bytes, "", place))
}

/// Its module if that has no others inside it, else the function of a package that made it, else the user's line.
fn place_of(usage: &Usage, site: &Site) -> String {
    let is_innermost = |path: &str| {
        let start = folded_path(path) + ".";
        !usage.modules.iter().any(|module| folded_path(&module.path).starts_with(&start))
    };
    let module = site.module.as_deref().filter(|path| path.contains(char::is_alphabetic));
    // A node of the backward pass is followed by the frames of the forward pass that made it.
    let is_backward = site.stack.first().is_some_and(|frame| Label::of_frame(frame).is_backward_pass());
    let function = package_function(&site.stack).filter(|name| !["forward", "__call__"].contains(name));
    match module.filter(|path| is_innermost(path)).or(function).or(module) {
        Some(name) if is_backward => format!("in the backward of {name}"),
        Some(name) => format!("in {name}"),
        None => format!("at {}", Label::of(&site.stack, None).place()),
    }
}
