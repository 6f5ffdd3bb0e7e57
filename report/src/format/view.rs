//! Questions that several outputs ask of a report.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use gpualloc_model::TRANSFORMERS_CACHES;

use super::{
    Category, CategoryUsage, Counter, Device, Doubt, Exit, Failure, Frame, Holder, Layer, Process, Report, Site,
    Thread, Usage, folded_path,
};

/// A sum that cannot overflow: a report's numbers may have been scribbled on or edited.
pub fn total(bytes: impl IntoIterator<Item = u64>) -> u64 {
    bytes.into_iter().fold(0, u64::saturating_add)
}

/// A usage, with the process and the device that it joins.
#[derive(Clone, Copy)]
pub struct JoinedUsage<'a> {
    pub process: &'a Process,
    pub usage: &'a Usage,
    pub device: Option<&'a Device>,
}

impl Report {
    /// The doubts of a simulated run: for each code, that of the first process that has it.
    pub fn doubts(&self) -> Vec<&Doubt> {
        let mut codes = HashSet::new();
        self.processes.iter().flat_map(|process| &process.doubts).filter(|doubt| codes.insert(&doubt.code)).collect()
    }

    /// Every process's usage of every device.
    pub fn usages(&self) -> Vec<JoinedUsage<'_>> {
        let devices: HashMap<_, _> = self.devices.iter().map(|device| ((&device.host, &device.uuid), device)).collect();
        let pairs = self.processes.iter().flat_map(|process| process.devices.iter().map(move |usage| (process, usage)));
        pairs
            .map(|(process, usage)| JoinedUsage {
                process,
                usage,
                device: devices.get(&(&process.host, &usage.uuid)).copied(),
            })
            .collect()
    }

    /// The same, those that need most first.
    pub fn usages_by_need(&self) -> Vec<JoinedUsage<'_>> {
        let mut usages = self.usages();
        usages.sort_by_cached_key(|joined| (Reverse(joined.need_bytes()), joined.process.rank));
        usages
    }

    /// Of the process that has taken most.
    pub fn steps(&self) -> Option<u64> {
        self.processes.iter().filter_map(|process| process.steps).max()
    }

    pub fn was_killed(&self) -> bool {
        self.exit.is_some_and(|exit| exit.signal.is_some())
    }

    /// Why its figures cannot vouch for the job, in words that follow "the run".
    pub fn why_unreliable(&self) -> Option<&'static str> {
        match self {
            Self { complete: false, .. } => Some("was not counted completely"),
            Self { processes, .. } if processes.is_empty() => Some("made no use of CUDA"),
            _ => None,
        }
    }

    pub fn succeeded(&self) -> bool {
        self.exit == Some(Exit { code: Some(0), signal: None })
    }
}

impl Usage {
    pub fn peak_bytes(&self, layer: &Layer) -> u64 {
        self.layers.get(layer).map_or(0, |counter| counter.peak_bytes)
    }

    pub fn sites_of<'a>(&'a self, layer: &'a Layer) -> impl Iterator<Item = &'a Site> {
        self.sites.iter().filter(move |site| site.layer == *layer)
    }

    pub fn categories_of<'a>(&'a self, layer: &'a Layer) -> impl Iterator<Item = &'a CategoryUsage> {
        self.categories.iter().filter(move |category| category.layer == *layer)
    }

    /// Those that have used `layer`, the highest peak first.
    pub fn threads_by_peak(&self, layer: &Layer) -> Vec<(&Thread, &Counter)> {
        let mut threads: Vec<_> =
            self.threads.iter().filter_map(|thread| Some((thread, thread.layers.get(layer)?))).collect();
        threads.sort_by_key(|(_, counter)| Reverse(counter.peak_bytes));
        threads
    }

    /// The layer that says most about what the program needs: its largest framework, else `driver`, else any that
    /// the program allocated in. None where it only has a context.
    pub fn main_layer(&self) -> Option<(&Layer, &Counter)> {
        let allocated = self.layers.iter().filter(|(layer, counter)| **layer != Layer::NVML && counter.peak_bytes > 0);
        // A pool that only feeds other pools is larger than they are, and says less.
        let own_bytes = |layer: &Layer| {
            let children = self.layers.iter().filter(|(child, _)| child.parent().as_ref() == Some(layer));
            self.peak_bytes(layer).saturating_sub(total(children.map(|(_, counter)| counter.peak_bytes)))
        };
        allocated.max_by_key(|(layer, _)| (layer.is_pool(), **layer == Layer::DRIVER, own_bytes(layer)))
    }

    /// What the process held outside its frameworks' pools at the driver's peak, if that is a notable part of it.
    pub fn outside_pools_bytes(&self) -> Option<u64> {
        self.breakdowns.iter().find_map(|breakdown| breakdown.outside_pools_bytes)
    }

    /// The layer whose peak is to be explained first: the main one, unless more lies outside it than in it.
    pub fn explained_layer(&self) -> Option<&Layer> {
        let (main, counter) = self.main_layer()?;
        Some(if self.outside_pools_bytes() > Some(counter.peak_bytes) { &Layer::DRIVER } else { main })
    }

    /// Whether it serves a model: it has a key-value cache that was made once, for all requests.
    pub fn is_server(&self) -> bool {
        self.sites.iter().any(Site::is_servers_cache)
    }
}

impl Site {
    pub fn is_servers_cache(&self) -> bool {
        let is_transformers =
            |frame: &Frame| frame.file.as_ref().is_some_and(|file| file.ends_with(TRANSFORMERS_CACHES));
        self.category == Some(Category::KvCache.into()) && !self.stack.iter().any(is_transformers)
    }

    /// Takes in the figures of another site.
    pub fn add(&mut self, other: &Self) {
        let holds_nothing = |site: &Self| site.live_bytes == 0 && site.at_peak_bytes == 0;
        if holds_nothing(self) {
            self.module = other.module.clone();
        } else if !holds_nothing(other) && self.module != other.module {
            let [own, others] = [&self.module, &other.module].map(|path| path.as_deref().map(folded_path));
            self.module = own.filter(|own| others.as_ref() == Some(own));
        }
        self.live_bytes = self.live_bytes.saturating_add(other.live_bytes);
        self.at_peak_bytes = self.at_peak_bytes.saturating_add(other.at_peak_bytes);
        self.reclaimed_bytes = self.reclaimed_bytes.saturating_add(other.reclaimed_bytes);
        self.allocs = self.allocs.saturating_add(other.allocs);
        self.live_blocks = self.live_blocks.zip(other.live_blocks).map(|(own, others)| own.saturating_add(others));
        self.category.take_if(|category| other.category.as_ref() != Some(category));
        if other.largest.as_ref().map(|largest| largest.bytes) > self.largest.as_ref().map(|largest| largest.bytes) {
            self.largest = other.largest.clone();
        }
    }
}

impl Failure {
    /// What other processes held on the card, as far as either NVML or the job's own counts show.
    pub fn others_bytes(&self) -> Option<u64> {
        self.other_processes_bytes.max(self.own_job_bytes)
    }

    /// All that this process is known to have held on the card.
    pub fn process_bytes(&self) -> u64 {
        total([self.cached_bytes, self.other_libraries_bytes].into_iter().flatten().chain([self.live_bytes]))
    }
}

impl Holder {
    /// One for each stack, largest first.
    pub fn merged(amounts: impl IntoIterator<Item = (Vec<Frame>, u64)>) -> Vec<Self> {
        let mut sums: BTreeMap<Vec<Frame>, u64> = BTreeMap::new();
        for (stack, bytes) in amounts {
            let sum = sums.entry(stack).or_default();
            *sum = sum.saturating_add(bytes);
        }
        let mut holders: Vec<Self> = sums.into_iter().map(|(stack, live_bytes)| Self { live_bytes, stack }).collect();
        holders.sort_by_key(|holder| Reverse(holder.live_bytes));
        holders
    }
}

impl JoinedUsage<'_> {
    /// The figure by which processes are compared: the peak of the main layer.
    pub fn need_bytes(&self) -> u64 {
        self.usage.main_layer().map_or(0, |(_, counter)| counter.peak_bytes)
    }

    /// A framework's own limit, unless that is the whole card. A pool rounds it by a few MiB.
    pub fn limit_below_card_bytes(&self, layer: &Layer) -> Option<u64> {
        let limit_bytes = self.usage.layers.get(layer)?.limit_bytes?;
        self.capacity_bytes().is_none_or(|bytes| limit_bytes < bytes - bytes / 200).then_some(limit_bytes)
    }

    /// The card's memory, if it is known.
    pub fn capacity_bytes(&self) -> Option<u64> {
        self.device.map(|device| device.total_bytes).filter(|bytes| *bytes > 0)
    }
}
