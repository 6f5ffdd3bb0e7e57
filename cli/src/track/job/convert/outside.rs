//! The driver's peak in full, for a process that holds much outside its framework's pool, as vLLM does its cache.

use gpualloc_model::makes_kv_cache;
use gpualloc_report::{Breakdown, CACHED, Category, CategoryUsage, Layer, Open, total};
use gpualloc_stats::layout::CATEGORIES;
use gpualloc_stats::read::{self, CounterSet};

use super::breakdown::library_of;
use super::categories::{are_exact, has_categories, sums};
use super::context::{layer, used};

/// Less than this, or than this part of the peak, is left to the framework's own breakdown. So is NCCL's memory.
const NOTABLE_BYTES: u64 = 64 << 20;
const NOTABLE_PART: u64 = 50;

/// By category: the blocks of the pools, and the driver's blocks outside those.
pub struct WholePeak<'a> {
    pub driver: &'a CounterSet,
    live: [u64; CATEGORIES],
    at_peak: [u64; CATEGORIES],
    outside_bytes: u64,
    is_exact: bool,
}

/// Of one of the driver's sites. None if it fills a pool.
pub fn category_of(site: &read::Site) -> Option<Category> {
    let library = library_of(site).unwrap_or_default();
    let is_cache = |frame: &read::Frame| matches!(frame, read::Frame::Python { code, .. } if makes_kv_cache(code.function.as_bytes(), code.file.as_bytes()));
    match Layer::pooled_by(&library) {
        Some(_) => None,
        None if library.starts_with("libnccl") => Some(Category::Communication),
        None if site.stack.iter().any(is_cache) => Some(Category::KvCache),
        None => Some(Category::Other),
    }
}

impl<'a> WholePeak<'a> {
    pub fn of(counter_sets: &'a [CounterSet]) -> Option<Self> {
        let driver = counter_sets.iter().find(|counter_set| layer(counter_set) == Layer::DRIVER)?;
        // What fills a program's own pool is not known, so that counts as outside.
        let pools: Vec<_> =
            used(counter_sets).filter(|one| layer(one).is_pool() && !layer(one).is_programs()).collect();
        let peak_bytes = driver.totals.peak_bytes;
        let mut at_peak = match pools[..] {
            [] => return None,
            // A pool's own peak also has the categories that were learnt since.
            [only] if only.at_peak.as_ref().is_some_and(|beneath| beneath.total_bytes == peak_bytes) => {
                sums(only, |share| share.at_peak_bytes)
            }
            _ => driver.record.pools_at_peak,
        };
        let of_pools: Vec<_> = pools.iter().map(|pool| sums(pool, |share| share.live_bytes)).collect();
        let mut live: [u64; CATEGORIES] = std::array::from_fn(|index| total(of_pools.iter().map(|one| one[index])));
        let (mut outside_bytes, mut notable_bytes) = (0, 0);
        for (site, category) in driver.sites.iter().filter_map(|site| Some((site, category_of(site)?))) {
            live[category as usize] = total([live[category as usize], site.live_bytes]);
            at_peak[category as usize] = total([at_peak[category as usize], site.at_peak_bytes]);
            outside_bytes = total([outside_bytes, site.at_peak_bytes]);
            notable_bytes = total([notable_bytes, u64::from(category != Category::Communication) * site.at_peak_bytes]);
        }
        // Where another library fills the framework's pool, its blocks would count twice.
        let adds_up = total(at_peak) <= peak_bytes && total(live) <= driver.totals.live_bytes;
        let is_exact = pools.iter().all(|pool| are_exact(pool) || !has_categories(pool));
        (adds_up && notable_bytes >= NOTABLE_BYTES.max(peak_bytes / NOTABLE_PART)).then_some(Self {
            driver,
            live,
            at_peak,
            outside_bytes,
            is_exact,
        })
    }

    fn cached_at_peak(&self) -> u64 {
        self.driver.totals.peak_bytes - total(self.at_peak)
    }

    pub fn categories(&self) -> Vec<CategoryUsage> {
        let cached =
            (Open::Unknown(CACHED.into()), self.driver.totals.live_bytes - total(self.live), self.cached_at_peak());
        let in_use = Category::ALL.map(|one| (one.into(), self.live[one as usize], self.at_peak[one as usize]));
        let held = in_use.into_iter().chain([cached]).filter(|(_, live, at_peak)| live.max(at_peak) > &0);
        let row = |(name, live_bytes, at_peak_bytes)| CategoryUsage {
            layer: Layer::DRIVER,
            name,
            live_bytes,
            at_peak_bytes,
            exact: self.is_exact,
        };
        held.map(row).collect()
    }

    /// `plain` is the driver's breakdown as if there were no framework.
    pub fn breakdown(&self, plain: Breakdown) -> Breakdown {
        Breakdown {
            in_use_bytes: total(self.at_peak),
            cached_bytes: total([plain.cached_bytes, self.cached_at_peak()]),
            other_libraries_bytes: 0,
            other_libraries: Vec::new(),
            outside_pools_bytes: Some(self.outside_bytes),
            ..plain
        }
    }
}
