//! Turns records into a [`Snapshot`].

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::Result;

use super::copy::{self, Copy};
use super::image::{Image, Source, read};
use super::names::{Names, string};
use super::searches;
use super::snapshot::*;
use super::timeline::Timeline;
use crate::layout::{self, Event, Header, Id, NOTED, Note, Progress, Record, STRETCHES, SiteBytes, SiteList, UNKNOWN};
use crate::rank::Rank;

pub fn totals(file: &File) -> Result<Snapshot> {
    let header = file.header()?;
    let mut counter_sets = Vec::new();
    for (id, record) in file.counter_sets(&header)? {
        if let Some(event) = copy::newest(file, id)? {
            counter_sets.push((record.device, counter_set(file, &record, &event)?));
        }
    }
    process(file, &header, counter_sets)
}

pub fn everything(copy: &Copy) -> Result<Snapshot> {
    let image = &copy.image;
    let header = image.header()?;
    let mut decoder = Decoder::new(image);
    let mut counter_sets = Vec::new();
    for &(id, event) in &copy.counter_sets {
        let record: layout::CounterSet = image.record(id)?;
        counter_sets.push((record.device, id, decoder.detail(id, &record, &event, &header)?));
    }
    let positions: HashMap<Id, usize> =
        counter_sets.iter().enumerate().map(|(position, counter_set)| (counter_set.1, position)).collect();

    for (id, kind) in image.records()? {
        let owner = match kind {
            layout::ThreadRow::KIND => image.record::<layout::ThreadRow>(id)?.counter_set,
            layout::SiteRow::KIND => {
                image.record::<layout::Site>(image.record::<layout::SiteRow>(id)?.site)?.counter_set
            }
            layout::Failure::KIND => image.record::<layout::Failure>(id)?.counter_set,
            layout::Search::KIND => image.record::<layout::Search>(id)?.counter_set,
            layout::RegionPeak::KIND => image.record::<layout::RegionPeak>(id)?.counter_set,
            _ => continue,
        };
        if let Some(&position) = positions.get(&owner) {
            decoder.add_row(&mut counter_sets[position].2, id, kind)?;
        }
    }
    let counter_sets = counter_sets.into_iter().map(|(device, _, counter_set)| (device, counter_set)).collect();
    Ok(Snapshot { torn: copy.torn, ..process(image, &header, counter_sets)? })
}

/// A slot that was rewritten while it was read has an old step with a later step's time, and is left out.
fn step_ends(header: &Header) -> Vec<layout::StepEnd> {
    let written = header.step_ends.as_flattened().iter().filter(|end| (1..=header.steps).contains(&end.step));
    let by_step: BTreeMap<u64, layout::StepEnd> = written.map(|end| (end.step, *end)).collect();
    let is_in_order = |end: &&layout::StepEnd| by_step.range(end.step..).all(|(_, later)| later.at_ns >= end.at_ns);
    by_step.values().filter(is_in_order).copied().collect()
}

fn process(source: &impl Source, header: &Header, mut counter_sets: Vec<(Id, CounterSet)>) -> Result<Snapshot> {
    let mut counter_sets_of = |device| {
        counter_sets.extract_if(.., |(owner, _)| *owner == device).map(|(_, counter_set)| counter_set).collect()
    };
    let mut snapshot = Snapshot {
        header: *header,
        rank: (header.rank as u32).checked_sub(1).map(|rank| match (header.node as u32).checked_sub(1) {
            Some(node) => Rank::OnNode { node, local: rank },
            None => Rank::Global(rank),
        }),
        command: string(source, header.command)?.split_terminator('\0').map(String::from).collect(),
        step_ends: step_ends(header),
        settings: string(source, header.settings)?.split_terminator('\0').map(String::from).collect(),
        counter_sets: counter_sets_of(Id::NONE),
        ..Snapshot::default()
    };
    for (note, subject) in Note::ALL.into_iter().zip(header.notes).filter(|(_, subject)| *subject != Id::NONE) {
        snapshot.notes.push((note, string(source, if subject == NOTED { Id::NONE } else { subject })?));
    }
    for (id, record) in source.chain(header.last_device, |device: &layout::Device| device.previous)? {
        snapshot.devices.push(Device { record, name: string(source, record.name)?, counter_sets: counter_sets_of(id) });
    }
    snapshot.devices.sort_by_key(|device| device.record.ordinal);
    Ok(snapshot)
}

fn counter_set(source: &impl Source, record: &layout::CounterSet, event: &Event) -> Result<CounterSet> {
    Ok(CounterSet {
        layer: string(source, record.layer)?,
        totals: event.totals,
        last_alloc_ns: Some(event.last_alloc_ns).filter(|&at| at != 0),
        record: *record,
        ..CounterSet::default()
    })
}

struct Decoder<'a> {
    image: &'a Image,
    names: Names<'a>,
    /// Where each site is in its counter set's list.
    sites: HashMap<Id, usize>,
    /// For each counter set, the slots of its stretches, oldest first.
    slots: HashMap<Id, Vec<usize>>,
}

impl<'a> Decoder<'a> {
    fn new(image: &'a Image) -> Self {
        Self { image, names: Names::new(image), sites: HashMap::new(), slots: HashMap::new() }
    }

    fn detail(&mut self, id: Id, record: &layout::CounterSet, event: &Event, header: &Header) -> Result<CounterSet> {
        let sides: [layout::ParentUsage; 2] = read(self.image, id.word() + layout::counter_set::parent_usage(0))?;
        let whole = sides.iter().filter(|side| side.from_peak != 0);
        // If the writer has since rewritten both, the older one is the nearest.
        let current = whole.clone().filter(|side| side.from_peak <= event.totals.peak_bytes);
        let at_peak = current.max_by_key(|side| side.from_peak).or(whole.min_by_key(|side| side.from_peak));
        let table = self.image.record::<layout::Stretches>(record.stretches);
        Ok(CounterSet {
            stretches: self.stretches(id, record.stretches),
            other_sites: table.map(|table| self.history(id, table.other_sites)).unwrap_or_default(),
            timeline: Timeline::read(self.image, id, record, header.started_ns, event.totals)?,
            categories_exact: header.categories_exact != 0,
            at_peak: at_peak.map(|parent_usage| self.parent_usage(parent_usage)).transpose()?,
            ..counter_set(self.image, record, event)?
        })
    }

    /// None of them if the table was appended after the copy.
    fn stretches(&mut self, counter_set: Id, table: Id) -> Vec<Progress> {
        let ends = self.tail::<layout::Stretches, [Progress; STRETCHES]>(table);
        let mut used: Vec<_> = ends.into_iter().flatten().enumerate().filter(|(_, end)| end.allocs != 0).collect();
        used.sort_by_key(|(_, end)| (end.allocs, end.steps));
        let (slots, ends) = used.into_iter().unzip();
        self.slots.insert(counter_set, slots);
        ends
    }

    /// Oldest first. Empty for a site that has none.
    fn history(&self, counter_set: Id, history: Id) -> Vec<layout::Held> {
        let held = self.tail::<layout::History, [layout::Held; STRETCHES]>(history).zip(self.slots.get(&counter_set));
        held.map(|(held, slots)| slots.iter().map(|&slot| held[slot]).collect()).unwrap_or_default()
    }

    fn tail<R: Record, T: bytemuck::Pod>(&self, id: Id) -> Option<T> {
        self.image.record::<R>(id).and_then(|_| read(self.image, id.word() + R::TAIL)).ok()
    }

    fn add_row(&mut self, counter_set: &mut CounterSet, id: Id, kind: u32) -> Result<()> {
        match kind {
            layout::ThreadRow::KIND => {
                let row: layout::ThreadRow = self.image.record(id)?;
                if row.counts.allocs != 0 {
                    counter_set.threads.push((self.thread(row.thread)?, row.counts));
                }
            }
            layout::SiteRow::KIND => {
                let row: layout::SiteRow = self.image.record(id)?;
                let at_peak_bytes = row.counts.at_peak(counter_set.totals.peak_bytes);
                if [row.counts.allocs, row.counts.live_bytes, at_peak_bytes] != [0; 3] {
                    self.add_share(counter_set, &row)?;
                }
            }
            layout::RegionPeak::KIND => {
                let row: layout::RegionPeak = self.image.record(id)?;
                let region: layout::Region = self.image.record(row.region)?;
                let name = string(self.image, region.name)?;
                counter_set.regions.push(Region { name, count: region.count, peak_bytes: row.peak_bytes });
            }
            layout::Search::KIND => {
                let found = searches::search(self.image, &mut self.names, id).ok();
                counter_set.searches.extend(found.filter(|search| search.record.revision != 0));
            }
            _ => {
                let record: layout::Failure = self.image.record(id)?;
                // A slot that was rewritten during the copy can name records that are not in it.
                counter_set.failures.extend((record.revision != 0).then(|| self.failure(id, &record).ok()).flatten());
            }
        }
        Ok(())
    }

    fn add_share(&mut self, counter_set: &mut CounterSet, row: &layout::SiteRow) -> Result<()> {
        if !self.sites.contains_key(&row.site) {
            counter_set.sites.push(self.site(row.site)?);
            self.sites.insert(row.site, counter_set.sites.len() - 1);
        }
        let share = SiteShare {
            category: row.label.category(),
            module: self.names.module(row.label.module())?,
            live_bytes: row.counts.live_bytes,
            at_peak_bytes: row.counts.at_peak(counter_set.totals.peak_bytes),
            allocs: row.counts.allocs,
            live_blocks: row.counts.live_blocks,
        };
        counter_set.sites[self.sites[&row.site]].add(share);
        Ok(())
    }

    fn site(&mut self, id: Id) -> Result<Site> {
        let record: layout::Site = self.image.record(id)?;
        Ok(Site {
            exported_bytes: record.exported_bytes,
            history: self.history(record.counter_set, record.history),
            library: self.names.optional_library(record.library)?,
            stack: self.names.stack(record.stack)?,
            reclaimed_bytes: record.reclaimed_bytes,
            largest: self.shaped(record.largest),
            ..Site::default()
        })
    }

    fn shaped(&self, record: layout::Shaped) -> Option<Largest> {
        let layout::Shaped { bytes, dtype, dimensions, shape } = record;
        let shape = shape.into_iter().take(dimensions as usize).collect();
        // It can name a text that was appended after the copy.
        let dtype = string(self.image, dtype).ok().filter(|_| bytes != 0);
        dtype.map(|dtype| Largest { bytes, shape, dtype })
    }

    fn failure(&mut self, id: Id, record: &layout::Failure) -> Result<Failure> {
        let (mut lists, mut at) = (Vec::new(), id.word() + layout::Failure::TAIL);
        for length in record.lengths.map(|length| (length as usize).min(self.image.0.len())) {
            lists.push(bytemuck::cast_slice::<_, SiteBytes>(&self.image.words(at, length)?).to_vec());
            at += length;
        }
        let [from_earlier, pinned, pinning] = [SiteList::FromEarlier, SiteList::Pinned, SiteList::Pinning]
            .map(|list| lists[list as usize].iter().map(|entry| (entry.site(), entry.bytes())).collect());
        let mut holders = Vec::new();
        for entry in &lists[SiteList::Holders as usize] {
            let bytes_in = |list: &HashMap<Id, u64>| list.get(&entry.site()).copied().unwrap_or(0);
            holders.push(Holder {
                stack: self.stack_of(entry.site())?,
                live_bytes: entry.bytes(),
                from_earlier_bytes: bytes_in(&from_earlier),
                pinning_bytes: bytes_in(&pinning),
                pinned_bytes: bytes_in(&pinned),
            });
        }
        holders.sort_by_key(|holder| std::cmp::Reverse(holder.live_bytes));
        let private = lists[SiteList::Private as usize].iter();
        Ok(Failure {
            record: *record,
            thread: self.thread(record.thread)?,
            request: self.shaped(record.request),
            input: self.shaped(record.input),
            fitted_input: self.shaped(record.fitted_input),
            parent_usage: self.parent_usage(&record.parent_usage)?,
            library: self.names.optional_library(self.image.record::<layout::Site>(record.site)?.library)?,
            stack: self.stack_of(record.site)?,
            holders,
            private_pools: private
                .map(|entry| Ok((self.stack_of(entry.site())?, entry.bytes())))
                .collect::<Result<_>>()?,
        })
    }

    fn stack_of(&mut self, site: Id) -> Result<Stack> {
        self.names.stack(self.image.record::<layout::Site>(site)?.stack)
    }

    fn parent_usage(&mut self, record: &layout::ParentUsage) -> Result<ParentUsage> {
        let shares = record.libraries.iter().filter(|share| share.bytes != 0);
        Ok(ParentUsage {
            pool_bytes: Some(record.pool_bytes).filter(|&bytes| bytes != UNKNOWN),
            total_bytes: record.total_bytes,
            kept: record.kept,
            libraries: shares
                .map(|share| Ok((self.names.optional_library(share.owner)?, share.bytes)))
                .collect::<Result<_>>()?,
        })
    }

    fn thread(&self, id: Id) -> Result<Option<Thread>> {
        if id == Id::NONE {
            return Ok(None);
        }
        let record: layout::Thread = self.image.record(id)?;
        Ok(Some(Thread { order: id.0, tid: record.tid as u32, name: string(self.image, record.name)? }))
    }
}
