//! What one process did on one device.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gpualloc_stats::layout::Counts;
use gpualloc_stats::read::{self, Backdrop, Book, Module};

use super::Context;
use crate::job::Detail;
use crate::job::samples::Samples;
use crate::job::symbols::library_name;
use crate::report::*;

pub const OTHER_THREADS: &str = "(other threads)";
const UNKNOWN_LIBRARY: &str = "(unknown)";

fn layer(book: &Book) -> Layer {
    Layer::named(&book.layer)
}

/// A book is also made for a first allocation that fails.
fn used(books: &[Book]) -> impl Iterator<Item = &Book> {
    books.iter().filter(|book| book.totals.allocs != 0 || book.totals.peak_bytes != 0)
}

fn owner(module: Option<&Module>) -> String {
    module.map_or(UNKNOWN_LIBRARY.into(), library_name)
}

impl Context<'_> {
    pub(super) fn usage(&self, device: &read::Device, samples: Option<&Samples>) -> Usage {
        let books = &device.books;
        let mut usage = Usage {
            uuid: super::uuid(device),
            ordinal: device.ordinal,
            layers: self.counters(books),
            last_alloc_s: books.iter().filter_map(|book| book.last_alloc_ns).max().map(|at_ns| self.seconds(at_ns)),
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
        if self.detail == Detail::Totals {
            return usage;
        }
        let failures = self.failures(device, samples);
        Usage {
            threads: self.threads(books),
            libraries: device.book(Layer::DRIVER.name()).map(libraries).unwrap_or_default(),
            sites: self.sites(books),
            breakdowns: breakdowns(books, samples),
            failures_dropped: device.failures.saturating_sub(failures.len() as u64),
            failures,
            regions: regions(books),
            timeline: self.timeline(books, samples),
            ..usage
        }
    }

    pub(super) fn counters(&self, books: &[Book]) -> Layers<Counter> {
        let counter = |book: &Book| {
            let (counter, Book { limit_bytes, reclaimed_bytes, .. }) = (self.counter(book, &book.totals), book);
            let frees = counter.frees.filter(|_| !book.polled);
            Counter { frees, limit_bytes: *limit_bytes, reclaimed_bytes: *reclaimed_bytes, ..counter }
        };
        used(books).map(|book| (layer(book), counter(book))).collect()
    }

    fn counter(&self, book: &Book, counts: &Counts) -> Counter {
        Counter {
            live_bytes: counts.live_bytes,
            peak_bytes: counts.peak_bytes,
            peak_at_s: Some(self.seconds(counts.peak_at_ns)),
            allocs: Some(counts.allocs),
            frees: Some(counts.frees),
            exact: book.exact,
            ..Counter::default()
        }
    }

    fn threads(&self, books: &[Book]) -> Vec<Thread> {
        let mut threads: BTreeMap<_, Layers<Counter>> = BTreeMap::new();
        for book in books {
            for (thread, counts) in &book.threads {
                threads.entry((thread.is_none(), thread)).or_default().insert(layer(book), self.counter(book, counts));
            }
        }
        let row = |((_, thread), layers): ((bool, &Option<read::Thread>), _)| match thread {
            Some(thread) => Thread { tid: Some(thread.tid), name: thread.name.clone(), layers },
            None => Thread { tid: None, name: OTHER_THREADS.into(), layers },
        };
        threads.into_iter().map(row).collect()
    }

    /// Two calls on one line are one site. The largest at the peak come first.
    pub(super) fn sites(&self, books: &[Book]) -> Vec<Site> {
        let convert = |book: &Book, site: &read::Site| Site {
            layer: layer(book),
            library: site.library.as_deref().map(library_name),
            live_bytes: site.live_bytes,
            at_peak_bytes: site.at_peak_bytes,
            reclaimed_bytes: site.reclaimed_bytes,
            allocs: site.allocs,
            stack: self.frames(&site.stack),
        };
        let mut sites: Vec<Site> =
            books.iter().flat_map(|book| book.sites.iter().map(|site| convert(book, site))).collect();
        fn identity(site: &Site) -> (&Layer, &Option<String>, &[Frame]) {
            (&site.layer, &site.library, &site.stack)
        }
        sites.sort_by(|a, b| identity(a).cmp(&identity(b)));
        sites.dedup_by(|later, kept| {
            let same = identity(later) == identity(kept);
            if same {
                kept.add(later);
            }
            same
        });
        sites.sort_by_key(|site| Reverse((site.at_peak_bytes, site.live_bytes)));
        sites
    }

    fn timeline(&self, books: &[Book], samples: Option<&Samples>) -> Timeline {
        let elapsed_ns = self.until_ns - self.started_ns;
        let values = |book: &Book| book.timeline.values(elapsed_ns).into_iter().map(Some).collect();
        let sampled = samples.filter(|samples| samples.latest_bytes.is_some());
        let driver = books.iter().find(|book| layer(book) == Layer::DRIVER);
        let sampled = sampled.map(|samples| {
            let mut values = samples.timeline(self.started_ns, elapsed_ns);
            // A sample below `driver` has missed the highest point of its interval.
            for (value, driver_bytes) in
                values.iter_mut().zip(driver.iter().flat_map(|book| book.timeline.values(elapsed_ns)))
            {
                value.take_if(|bytes| *bytes < driver_bytes);
            }
            (Layer::NVML, values)
        });
        Timeline {
            start_s: self.seconds(self.started_ns),
            interval_s: read::Timeline::interval_ns(elapsed_ns) as f64 / 1e9,
            layers: used(books).map(|book| (layer(book), values(book))).chain(sampled).collect(),
        }
    }
}

/// The whole process held at least what it had from the driver, even if no sample caught it then.
fn at_least_driver(sampled: Counter, driver: Option<&Counter>) -> Counter {
    let Some(driver) = driver else { return sampled };
    let Counter { peak_bytes, peak_at_s, .. } = *if driver.peak_bytes > sampled.peak_bytes { driver } else { &sampled };
    Counter { live_bytes: sampled.live_bytes.max(driver.live_bytes), peak_bytes, peak_at_s, ..sampled }
}

fn libraries(driver: &Book) -> Vec<Library> {
    let mut by_name: BTreeMap<String, Library> = BTreeMap::new();
    for site in &driver.sites {
        let entry = by_name.entry(owner(site.library.as_deref()));
        let library = entry.or_insert_with_key(|name| Library { name: name.clone(), ..Library::default() });
        library.live_bytes = library.live_bytes.saturating_add(site.live_bytes);
        library.reclaimed_bytes = library.reclaimed_bytes.saturating_add(site.reclaimed_bytes);
        library.at_peak_bytes = library.at_peak_bytes.saturating_add(site.at_peak_bytes);
    }
    let mut libraries: Vec<Library> = by_name.into_values().collect();
    libraries.sort_by_key(|library| Reverse(library.at_peak_bytes));
    libraries
}

fn breakdowns(books: &[Book], samples: Option<&Samples>) -> Vec<Breakdown> {
    let has_framework = used(books).any(|book| layer(book).is_framework());
    let chosen = used(books)
        .filter(|book| if has_framework { layer(book).is_framework() } else { layer(book) == Layer::DRIVER });
    let breakdown = |book: &Book| {
        let in_use_bytes = book.totals.peak_bytes;
        let split =
            book.at_peak.as_ref().map(|backdrop| Split::of(backdrop, &layer(book), in_use_bytes)).unwrap_or_default();
        let driver_bytes = book
            .at_peak
            .as_ref()
            .filter(|_| layer(book).is_framework())
            .map_or(in_use_bytes, |backdrop| backdrop.total_bytes);
        let sampled = samples.and_then(|samples| samples.unattributed.nearest(book.totals.peak_at_ns, driver_bytes));
        Breakdown {
            layer: layer(book),
            in_use_bytes,
            cached_bytes: split.cached_bytes,
            other_libraries_bytes: split.other_libraries_bytes,
            unattributed_bytes: sampled.map(|(bytes, _)| bytes),
            other_libraries: split.other_libraries,
        }
    };
    chosen.map(breakdown).collect()
}

/// The driver's bytes beyond what a framework has in use.
#[derive(Default)]
pub(super) struct Split {
    pub cached_bytes: u64,
    pub other_libraries_bytes: u64,
    other_libraries: Vec<Share>,
}

impl Split {
    pub fn of(backdrop: &Backdrop, framework: &Layer, in_use_bytes: u64) -> Self {
        let shares =
            backdrop.libraries.iter().map(|(module, bytes)| Share { name: owner(module.as_deref()), bytes: *bytes });
        let (own, mut other_libraries): (Vec<_>, Vec<_>) =
            shares.partition(|share| Layer::pooled_by(&share.name).as_ref() == Some(framework));
        let own_bytes = total(own.iter().map(|share| share.bytes));
        let pool_bytes = backdrop.pool_bytes.unwrap_or(own_bytes).min(backdrop.total_bytes);
        let other_libraries_bytes = backdrop.total_bytes - pool_bytes;

        // A framework's library can allocate outside its pool, and another library can fill it.
        let outside_pool =
            own.into_iter().next().map(|share| Share { bytes: own_bytes.saturating_sub(pool_bytes), ..share });
        other_libraries.extend(outside_pool);
        other_libraries.sort_by_key(|share| Reverse(share.bytes));
        let mut unnamed_bytes = other_libraries_bytes;
        for share in other_libraries.iter_mut().rev() {
            share.bytes = share.bytes.min(unnamed_bytes);
            unnamed_bytes -= share.bytes;
        }
        other_libraries.retain(|share| share.bytes != 0);
        Self { cached_bytes: pool_bytes.saturating_sub(in_use_bytes), other_libraries_bytes, other_libraries }
    }
}

/// In the order in which they first met the device.
fn regions(books: &[Book]) -> Vec<Region> {
    let (mut regions, mut positions) = (Vec::new(), BTreeMap::new());
    for book in used(books) {
        for region in &book.regions {
            let position = *positions.entry(&region.name).or_insert_with(|| {
                regions.push(Region { name: region.name.clone(), count: region.count, layers: Layers::new() });
                regions.len() - 1
            });
            regions[position].layers.insert(layer(book), RegionPeak { peak_bytes: region.peak_bytes });
        }
    }
    regions
}
