//! The report's sites: one for each stack and category.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::{mem, ptr};

use gpualloc_report::{Category, Frame, Largest, Layer, Open, Site, folded_path, total};
use gpualloc_stats::read::{self, CounterSet, SiteShare};

use super::breakdown::library_of;
use super::categories::{category_of, has_categories, held_bytes};
use super::context::Context;
use super::outside;

pub struct Sites {
    /// Two calls on one line are one site. The largest at the peak come first.
    pub all: Vec<Site>,
    indexes: HashMap<*const read::Site, usize>,
}

impl Sites {
    /// Of the site that has most of its blocks.
    pub fn index_of(&self, site: &read::Site) -> Option<usize> {
        self.indexes.get(&ptr::from_ref(site)).copied()
    }
}

impl Context<'_> {
    /// With `has_outside`, those of the driver that fill no pool get a category.
    pub(super) fn sites(&self, counter_sets: &[CounterSet], has_outside: bool) -> Sites {
        let mut sites: Vec<(Site, Vec<*const read::Site>)> = Vec::new();
        for counter_set in counter_sets {
            let categorised = has_categories(counter_set);
            for site in &counter_set.sites {
                let mut source = vec![ptr::from_ref(site)];
                let mut by_category = self.site_by_category(Layer::named(&counter_set.layer), site, categorised);
                for one in by_category.iter_mut().filter(|one| has_outside && one.layer == Layer::DRIVER) {
                    one.category = outside::category_of(site).map(Open::from);
                }
                sites.extend(by_category.into_iter().map(|one| (one, mem::take(&mut source))));
            }
        }
        fn identity(site: &Site) -> (&Layer, &Option<String>, &Option<Open<Category>>, &[Frame]) {
            (&site.layer, &site.library, &site.category, &site.stack)
        }
        sites.sort_by(|(a, _), (b, _)| identity(a).cmp(&identity(b)));
        sites.dedup_by(|(later, later_sources), (kept, sources)| {
            let same = identity(later) == identity(kept);
            if same {
                kept.add(later);
                sources.append(later_sources);
            }
            same
        });
        sites.sort_by_key(|(site, _)| Reverse((site.at_peak_bytes, site.live_bytes)));
        let indexes =
            sites.iter().enumerate().flat_map(|(index, (_, sources))| sources.iter().map(move |one| (*one, index)));
        Sites { indexes: indexes.collect(), all: sites.into_iter().map(|(site, _)| site).collect() }
    }

    fn site_by_category(&self, layer: Layer, site: &read::Site, categorised: bool) -> Vec<Site> {
        let stack = self.frames(&site.stack);
        let convert = |(index, (category, shares)): (usize, (Category, Vec<&SiteShare>))| {
            let sum = |figure: fn(&SiteShare) -> u64| total(shares.iter().copied().map(figure));
            let (live_bytes, at_peak_bytes) = (sum(|share| share.live_bytes), sum(|share| share.at_peak_bytes));
            // The tracker keeps one largest block for the whole stack, and not its category.
            let may_hold = |largest: &&read::Largest| index == 0 || largest.bytes <= live_bytes.max(at_peak_bytes);
            Site {
                layer: layer.clone(),
                library: library_of(site),
                live_bytes,
                reclaimed_bytes: if index == 0 { site.reclaimed_bytes } else { 0 },
                at_peak_bytes,
                allocs: sum(|share| share.allocs),
                live_blocks: Some(sum(|share| share.live_blocks)),
                category: categorised.then(|| category.into()),
                module: common_module(&shares),
                largest: site.largest.as_ref().filter(may_hold).map(largest),
                stack: stack.clone(),
            }
        };
        group_by_category(&site.shares).into_iter().enumerate().map(convert).collect()
    }
}

pub fn largest(found: &read::Largest) -> Largest {
    Largest { bytes: found.bytes, shape: found.shape.clone(), dtype: found.dtype.clone() }
}

/// Largest first. A category that holds nothing, now or at the peak, joins the first: most blocks are temporaries
/// before they are anything else, and a site for each of those would double the report.
fn group_by_category(shares: &[SiteShare]) -> Vec<(Category, Vec<&SiteShare>)> {
    let mut groups: BTreeMap<Category, Vec<&SiteShare>> = BTreeMap::new();
    for share in shares {
        groups.entry(category_of(share)).or_default().push(share);
    }
    let bytes = |shares: &[&SiteShare]| total(shares.iter().copied().map(held_bytes));
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, shares)| Reverse((bytes(shares), total(shares.iter().map(|share| share.allocs)))));
    while let Some((_, empty)) = (groups.len() > 1).then(|| groups.pop_if(|(_, shares)| bytes(shares) == 0)).flatten() {
        groups[0].1.extend(empty);
    }
    groups
}

/// The path of the module that has all that these shares hold, or the folded path of several that differ by an index.
fn common_module(shares: &[&SiteShare]) -> Option<String> {
    let holding = shares.iter().filter(|share| held_bytes(share) > 0);
    let paths: Vec<&str> = holding.map(|share| Some(share.module.as_ref()?.path.as_str())).collect::<Option<_>>()?;
    let first = *paths.first()?;
    if paths.iter().all(|path| *path == first) {
        return Some(first.to_owned());
    }
    Some(folded_path(first)).filter(|folded| paths.iter().all(|path| folded_path(path) == *folded))
}
