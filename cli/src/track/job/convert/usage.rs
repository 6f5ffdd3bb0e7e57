//! What one process did on one device.

use std::collections::BTreeMap;

use gpualloc_report::findings::keepers::latest_searches;
use gpualloc_report::{Counter, Layer, Layers, PoolUse, Region, RegionPeak, StepEnd, Thread, Timeline, Usage};
use gpualloc_stats::layout::Counts;
use gpualloc_stats::read::{self, CounterSet};

use super::breakdown::{breakdown, breakdowns, libraries};
use super::context::{Context, layer, used};
use super::outside::WholePeak;
use super::{categories, keepers};
use crate::track::job::Detail;
use crate::track::job::fold::OTHER_THREADS;
use crate::track::job::member::uuid;
use crate::track::job::samples::Samples;

impl Context<'_> {
    pub(super) fn usage(&self, device: &read::Device, samples: Option<&Samples>) -> Usage {
        let counter_sets = &device.counter_sets;
        let whole = WholePeak::of(counter_sets);
        let of_driver = whole.iter().flat_map(WholePeak::categories);
        let mut usage = Usage {
            uuid: uuid(device),
            ordinal: device.record.ordinal as u32,
            layers: self.counters(counter_sets),
            last_alloc_s: counter_sets
                .iter()
                .filter_map(|counter_set| counter_set.last_alloc_ns)
                .max()
                .map(|at_ns| self.seconds(at_ns)),
            categories: categories::categories(counter_sets).into_iter().chain(of_driver).collect(),
            ..Usage::default()
        };
        if let Some(((at_ns, peak_bytes), live_bytes)) =
            samples.and_then(|samples| samples.peak().zip(samples.latest_bytes))
        {
            let sampled =
                Counter { live_bytes, peak_bytes, peak_at_s: Some(self.seconds(at_ns)), ..Counter::default() };
            let whole = at_least_driver(sampled, usage.layers.get(&Layer::DRIVER));
            usage.layers.insert(Layer::NVML, whole);
        }
        if self.detail != Detail::Everything {
            return usage;
        }
        let sites = self.sites(counter_sets, whole.is_some());
        let of_driver = whole.map(|whole| whole.breakdown(breakdown(whole.driver, samples)));
        let failures = self.failures(device, samples, &sites);
        let usage = Usage {
            searches: self.searches(counter_sets, &sites),
            threads: self.threads(counter_sets),
            libraries: device.counter_set(Layer::DRIVER.name()).map(libraries).unwrap_or_default(),
            histories: self.histories(counter_sets, &sites),
            sites: sites.all,
            modules: categories::modules(counter_sets),
            pool_use: pool_use(counter_sets),
            exported: self.exported(counter_sets),
            breakdowns: breakdowns(counter_sets, samples).into_iter().chain(of_driver).collect(),
            failures_dropped: device.record.failures.saturating_sub(failures.len() as u64),
            failures,
            regions: regions(counter_sets),
            timeline: self.timeline(counter_sets, samples),
            ..usage
        };
        Usage { keepers: keepers::of(latest_searches(&usage)), ..usage }
    }

    pub(super) fn counters(&self, counter_sets: &[CounterSet]) -> Layers<Counter> {
        let counter = |counter_set: &CounterSet| {
            let (counter, record) = (self.counter(counter_set, &counter_set.totals), &counter_set.record);
            let (frees, reclaimed_bytes) = (counter.frees.filter(|_| record.polled == 0), record.reclaimed_bytes);
            let (peak_step, peak_phase) = self.step_and_phase(record.peak_moment);
            let limit_bytes = Some(record.limit_bytes).filter(|&bytes| bytes != 0);
            Counter { frees, peak_step, peak_phase, limit_bytes, reclaimed_bytes, ..counter }
        };
        used(counter_sets).map(|counter_set| (layer(counter_set), counter(counter_set))).collect()
    }

    fn counter(&self, counter_set: &CounterSet, counts: &Counts) -> Counter {
        Counter {
            live_bytes: counts.live_bytes,
            peak_bytes: counts.peak_bytes,
            peak_at_s: Some(self.seconds(counts.peak_at_ns)),
            allocs: Some(counts.allocs),
            frees: Some(counts.frees),
            exact: counter_set.record.inexact == 0,
            ..Counter::default()
        }
    }

    fn threads(&self, counter_sets: &[CounterSet]) -> Vec<Thread> {
        let mut threads: BTreeMap<_, Layers<Counter>> = BTreeMap::new();
        for counter_set in counter_sets {
            for (thread, counts) in &counter_set.threads {
                threads
                    .entry((thread.is_none(), thread))
                    .or_default()
                    .insert(layer(counter_set), self.counter(counter_set, counts));
            }
        }
        let row = |((_, thread), layers): ((bool, &Option<read::Thread>), _)| match thread {
            Some(thread) => Thread { tid: Some(thread.tid), name: thread.name.clone(), layers },
            None => Thread { tid: None, name: OTHER_THREADS.into(), layers },
        };
        threads.into_iter().map(row).collect()
    }

    fn timeline(&self, counter_sets: &[CounterSet], samples: Option<&Samples>) -> Timeline {
        let elapsed_ns = self.until_ns - self.started_ns;
        let values = |counter_set: &CounterSet| counter_set.timeline.values(elapsed_ns).into_iter().map(Some).collect();
        let sampled = samples.filter(|samples| samples.latest_bytes.is_some());
        let driver = counter_sets.iter().find(|counter_set| layer(counter_set) == Layer::DRIVER);
        let sampled = sampled.map(|samples| {
            let mut values = samples.timeline(self.started_ns, elapsed_ns);
            // A sample below `driver` has missed the highest point of its interval.
            for (value, driver_bytes) in
                values.iter_mut().zip(driver.iter().flat_map(|counter_set| counter_set.timeline.values(elapsed_ns)))
            {
                value.take_if(|bytes| *bytes < driver_bytes);
            }
            (Layer::NVML, values)
        });
        Timeline {
            start_s: self.seconds(self.started_ns),
            interval_s: read::Timeline::interval_ns(elapsed_ns) as f64 / 1e9,
            layers: used(counter_sets)
                .map(|counter_set| (layer(counter_set), values(counter_set)))
                .chain(sampled)
                .collect(),
            categories: categories::timeline(counter_sets, elapsed_ns),
            steps: self
                .step_ends
                .iter()
                .map(|end| StepEnd { step: end.step, ended_s: self.seconds(end.at_ns) })
                .collect(),
        }
    }
}

/// The whole process held at least what it had from the driver, even if no sample caught it then.
fn at_least_driver(sampled: Counter, driver: Option<&Counter>) -> Counter {
    let Some(driver) = driver else { return sampled };
    let Counter { peak_bytes, peak_at_s, .. } = *if driver.peak_bytes > sampled.peak_bytes { driver } else { &sampled };
    Counter { live_bytes: sampled.live_bytes.max(driver.live_bytes), peak_bytes, peak_at_s, ..sampled }
}

fn pool_use(counter_sets: &[CounterSet]) -> Option<PoolUse> {
    let known =
        counter_sets.iter().map(|counter_set| counter_set.record.pool_use).find(|one| *one != Default::default())?;
    let gpualloc_stats::layout::PoolUse { streams, graph_pools, shared_graph_pools, expandable, graph_pool_bytes } =
        known;
    Some(PoolUse { streams, graph_pools, shared_graph_pools, expandable_segments: expandable != 0, graph_pool_bytes })
}

/// In the order in which they first met the device.
fn regions(counter_sets: &[CounterSet]) -> Vec<Region> {
    let (mut regions, mut positions) = (Vec::new(), BTreeMap::new());
    for counter_set in used(counter_sets) {
        for region in &counter_set.regions {
            let position = *positions.entry(&region.name).or_insert_with(|| {
                regions.push(Region { name: region.name.clone(), count: region.count, layers: Layers::new() });
                regions.len() - 1
            });
            regions[position].layers.insert(layer(counter_set), RegionPeak { peak_bytes: region.peak_bytes });
        }
    }
    regions
}
