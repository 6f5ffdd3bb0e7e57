//! Turns records into a [`Snapshot`].

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::Result;
use std::os::unix::ffi::OsStringExt;
use std::string::String;
use std::sync::Arc;
use std::vec::Vec;

use super::copy::{self, Copy};
use super::image::{Image, Source, read};
use super::snapshot::*;
use super::timeline::Timeline;
use crate::layout::{self, Event, Header, Id, MAX_FRAMES, NOTED, Note, Record, Span, UNKNOWN};

pub fn totals(file: &File) -> Result<Snapshot> {
    let header = file.header()?;
    let mut books = Vec::new();
    for (id, record) in file.books(&header)? {
        if let Some(event) = copy::newest(file, id)? {
            books.push((record.device, book(file, &record, &event)?));
        }
    }
    process(file, &header, books)
}

pub fn everything(copy: &Copy) -> Result<Snapshot> {
    let image = &copy.image;
    let header = image.header()?;
    let mut decoder = Decoder { image, stacks: HashMap::new(), codes: HashMap::new(), modules: HashMap::new() };
    let mut books = Vec::new();
    for &(id, event) in &copy.books {
        let record: layout::Book = image.record(id)?;
        books.push((record.device, id, decoder.detail(id, &record, &event, header.started_ns)?));
    }
    let positions: HashMap<Id, usize> = books.iter().enumerate().map(|(position, book)| (book.1, position)).collect();

    for (id, kind) in image.records()? {
        let owner = match kind {
            layout::ThreadRow::KIND => image.record::<layout::ThreadRow>(id)?.book,
            layout::SiteRow::KIND => image.record::<layout::SiteRow>(id)?.book,
            layout::Failure::KIND => image.record::<layout::Failure>(id)?.book,
            layout::RegionPeak::KIND => image.record::<layout::RegionPeak>(id)?.book,
            _ => continue,
        };
        if let Some(&position) = positions.get(&owner) {
            decoder.add_row(&mut books[position].2, id, kind)?;
        }
    }
    let books = books.into_iter().map(|(device, _, book)| (device, book)).collect();
    Ok(Snapshot { torn: copy.torn, ..process(image, &header, books)? })
}

fn process(source: &impl Source, header: &Header, mut books: Vec<(Id, Book)>) -> Result<Snapshot> {
    let mut books_of = |device| books.extract_if(.., |(owner, _)| *owner == device).map(|(_, book)| book).collect();
    let mut snapshot = Snapshot {
        pid: header.pid as u32,
        ppid: header.ppid as u32,
        rank: (header.rank as u32).checked_sub(1),
        command: string(source, header.command)?.split_terminator('\0').map(String::from).collect(),
        started_ns: header.started_ns,
        farewell: (header.ended_ns != 0).then_some(Farewell {
            ended_ns: header.ended_ns,
            rss_bytes: header.rss_bytes,
            peak_rss_bytes: header.peak_rss_bytes,
        }),
        books: books_of(Id::NONE),
        ..Snapshot::default()
    };
    for (note, subject) in Note::ALL.into_iter().zip(header.notes).filter(|(_, subject)| *subject != Id::NONE) {
        snapshot.notes.push((note, string(source, if subject == NOTED { Id::NONE } else { subject })?));
    }
    for (id, record) in source.chain(header.last_device, |device: &layout::Device| device.previous)? {
        snapshot.devices.push(Device {
            ordinal: record.ordinal as u32,
            uuid: record.uuid,
            name: string(source, record.name)?,
            total_bytes: record.total_bytes,
            has_context: record.has_context != 0,
            failures: record.failures,
            books: books_of(id),
        });
    }
    snapshot.devices.sort_by_key(|device| device.ordinal);
    Ok(snapshot)
}

fn book(source: &impl Source, record: &layout::Book, event: &Event) -> Result<Book> {
    Ok(Book {
        layer: string(source, record.layer)?,
        totals: event.totals,
        last_alloc_ns: Some(event.last_alloc_ns).filter(|&at| at != 0),
        exact: record.inexact == 0,
        polled: event.rows == 0 && record.published != 0,
        limit_bytes: Some(record.limit_bytes).filter(|&bytes| bytes != 0),
        ..Book::default()
    })
}

fn string(source: &impl Source, id: Id) -> Result<String> {
    Ok(String::from_utf8_lossy(&source.text(id)?).into_owned())
}

/// Decodes once what many rows share.
struct Decoder<'a> {
    image: &'a Image,
    stacks: HashMap<Id, Stack>,
    codes: HashMap<Id, Arc<Code>>,
    modules: HashMap<Id, Arc<Module>>,
}

impl Decoder<'_> {
    fn detail(&mut self, id: Id, record: &layout::Book, event: &Event, started_ns: u64) -> Result<Book> {
        let span = Span::unpack(record.span);
        let highest = self.image.words(id.word() + layout::book::timeline(span.side), span.intervals)?;
        let sides: [layout::Backdrop; 2] = read(self.image, id.word() + layout::book::backdrop(0))?;
        let whole = sides.iter().filter(|side| side.from_peak != 0);
        // If the writer has since rewritten both, the older one is the nearest.
        let current = whole.clone().filter(|side| side.from_peak <= event.totals.peak_bytes);
        let at_peak = current.max_by_key(|side| side.from_peak).or(whole.min_by_key(|side| side.from_peak));
        Ok(Book {
            timeline: Timeline { merges: span.merges, highest, started_ns, totals: event.totals },
            at_peak: at_peak.map(|backdrop| self.backdrop(backdrop)).transpose()?,
            ..book(self.image, record, event)?
        })
    }

    fn add_row(&mut self, book: &mut Book, id: Id, kind: u32) -> Result<()> {
        match kind {
            layout::ThreadRow::KIND => {
                let row: layout::ThreadRow = self.image.record(id)?;
                if row.counts.allocs != 0 {
                    book.threads.push((self.thread(row.thread)?, row.counts));
                }
            }
            layout::SiteRow::KIND => {
                let row: layout::SiteRow = self.image.record(id)?;
                let layout::SiteCounts { live_bytes, allocs, .. } = row.counts;
                let at_peak_bytes = row.counts.at_peak(book.totals.peak_bytes);
                if allocs != 0 || at_peak_bytes != 0 {
                    let (library, stack) = (self.library(row.library)?, self.stack(row.stack)?);
                    book.sites.push(Site { library, stack, live_bytes, at_peak_bytes, allocs });
                }
            }
            layout::RegionPeak::KIND => {
                let row: layout::RegionPeak = self.image.record(id)?;
                let region: layout::Region = self.image.record(row.region)?;
                let name = string(self.image, region.name)?;
                book.regions.push(Region { name, count: region.count, peak_bytes: row.peak_bytes });
            }
            _ => {
                let record: layout::Failure = self.image.record(id)?;
                // A slot that was rewritten during the copy can name records that are not in it.
                book.failures.extend(self.failure(&record).ok().filter(|failure| failure.number != 0));
            }
        }
        Ok(())
    }

    fn failure(&mut self, record: &layout::Failure) -> Result<Failure> {
        let site: layout::SiteRow = self.image.record(record.site)?;
        let mut holders = Vec::new();
        for share in record.holders.iter().filter(|share| share.bytes != 0) {
            holders.push((self.stack(self.image.record::<layout::SiteRow>(share.owner)?.stack)?, share.bytes));
        }
        Ok(Failure {
            number: record.number,
            thread: self.thread(record.thread)?,
            at_ns: record.at_ns,
            recovered: record.recovered != 0,
            requested_bytes: record.requested_bytes,
            live_bytes: record.live_bytes,
            device_free_bytes: Some(record.device_free_bytes).filter(|&bytes| bytes != UNKNOWN),
            backdrop: self.backdrop(&record.backdrop)?,
            stack: self.stack(site.stack)?,
            holders,
        })
    }

    fn backdrop(&mut self, record: &layout::Backdrop) -> Result<Backdrop> {
        let shares = record.libraries.iter().filter(|share| share.bytes != 0);
        Ok(Backdrop {
            pool_bytes: Some(record.pool_bytes).filter(|&bytes| bytes != UNKNOWN),
            total_bytes: record.total_bytes,
            libraries: shares.map(|share| Ok((self.library(share.owner)?, share.bytes))).collect::<Result<_>>()?,
        })
    }

    fn thread(&self, id: Id) -> Result<Option<Thread>> {
        if id == Id::NONE {
            return Ok(None);
        }
        let record: layout::Thread = self.image.record(id)?;
        Ok(Some(Thread { order: id.0, tid: record.tid as u32, name: string(self.image, record.name)? }))
    }

    fn stack(&mut self, id: Id) -> Result<Stack> {
        if let Some(known) = self.stacks.get(&id) {
            return Ok(known.clone());
        }
        let count = if id == Id::NONE { 0 } else { self.image.record::<layout::Stack>(id)?.frames as usize };
        let words = self.image.words(id.word() + layout::Stack::TAIL, count.min(MAX_FRAMES))?;
        let frames = words.into_iter().map(|word| self.frame(Id(word >> 32), word as u32));
        let stack = frames.collect::<Result<Stack>>()?;
        Ok(self.stacks.entry(id).or_insert(stack).clone())
    }

    fn frame(&mut self, id: Id, place: u32) -> Result<Frame> {
        if !self.codes.contains_key(&id) {
            let Ok(record) = self.image.record::<layout::Code>(id) else {
                return Ok(Frame::Native { module: self.module(id)?, offset: place });
            };
            let code = Code { function: string(self.image, record.function)?, file: string(self.image, record.file)? };
            self.codes.insert(id, Arc::new(code));
        }
        Ok(Frame::Python { code: self.codes[&id].clone(), line: place })
    }

    fn library(&mut self, id: Id) -> Result<Option<Arc<Module>>> {
        (id != Id::NONE).then(|| self.module(id)).transpose()
    }

    fn module(&mut self, id: Id) -> Result<Arc<Module>> {
        if !self.modules.contains_key(&id) {
            let record: layout::Module = self.image.record(id)?;
            let path = OsString::from_vec(self.image.text(record.path)?).into();
            self.modules.insert(id, Arc::new(Module { path, build_id: self.image.text(record.build_id)? }));
        }
        Ok(self.modules[&id].clone())
    }
}
