//! Copies a stats file while its process writes to it.
//!
//! A plain copy would tear. So between its pieces this collects each counter set's new events, and at the end it redoes
//! them all on the copy.

use std::fs::File;
use std::io;

use super::image::{Image, Source, read};
use crate::field;
use crate::layout::counter_set::RING_EVENTS;
use crate::layout::*;

const PIECE_WORDS: usize = 2048;
const ATTEMPTS: usize = 100;
/// Bounds the time spent on all attempts together.
const MOST_WORDS_COPIED: usize = 32 << 20;

pub struct Copy {
    pub image: Image,
    /// Each counter set with its newest event, or with zeros. The image may have later counter sets, which are not
    /// whole.
    pub counter_sets: Vec<(Id, Event)>,
    /// The writer outran every attempt, so rows may not add up to totals.
    pub torn: bool,
}

pub fn whole(file: &File) -> io::Result<Copy> {
    let (mut attempts, mut copied) = (0, 0);
    loop {
        attempts += 1;
        let last = attempts == ATTEMPTS || copied > MOST_WORDS_COPIED;
        if let Some(copy) = attempt(file, last, &mut copied)? {
            return Ok(copy);
        }
    }
}

fn attempt(file: &File, accept_torn: bool, copied: &mut usize) -> io::Result<Option<Copy>> {
    let counter_sets = file.counter_sets(&file.header()?)?;
    let mut logs = counter_sets.iter().map(|&(id, _)| Log::start(file, id)).collect::<io::Result<Vec<_>>>()?;
    let mut words = std::vec![0; file.header()?.used_words as usize];
    let mut torn = false;
    for (index, piece) in words.chunks_mut(PIECE_WORDS).enumerate() {
        file.fill(index * PIECE_WORDS, piece)?;
        *copied += piece.len() + logs.len() * PIECE_WORDS / 8;
        for log in logs.iter_mut().take_while(|_| !accept_torn) {
            if !log.collect(file)? {
                return Ok(None);
            }
        }
    }
    if accept_torn {
        for log in &mut logs {
            torn |= !log.collect(file)?;
        }
    }

    let mut image = Image(words);
    reread_slots(file, &mut image)?;
    drop_changed_stretches(file, &mut image)?;

    // The events can name rows that were appended meanwhile. All that those held by then is in the events.
    let early_words = image.0.len();
    let late_words = (file.header()?.used_words as usize).saturating_sub(early_words);
    image.0.extend(file.words(early_words, late_words)?);
    for (id, _) in image.records()?.into_iter().filter(|(id, _)| id.word() >= early_words) {
        image.set::<ThreadRow>(id, field!(ThreadRow.counts), Counts::default());
        image.set::<SiteRow>(id, field!(SiteRow.counts), SiteCounts::default());
        leave_out_slot(&mut image, id);
    }
    for event in logs.iter().flat_map(|log| &log.events) {
        image.set::<ThreadRow>(Id(event.rows & 0xffff_ffff), field!(ThreadRow.counts), event.thread);
        image.set::<SiteRow>(Id(event.rows & 0xffff_ffff), field!(SiteRow.counts), event.thread);
        image.set::<SiteRow>(Id(event.rows >> 32), field!(SiteRow.counts), event.site);
    }
    let counter_sets =
        logs.iter().map(|log| (log.counter_set, log.events.last().copied().unwrap_or_default())).collect();
    Ok(Some(Copy { image, counter_sets, torn }))
}

/// A slot is whole if its revision is the same before and after it is read. One that never stands still is left out.
fn reread_slots(file: &File, image: &mut Image) -> io::Result<()> {
    for (id, _) in image.records()?.into_iter().filter(|&(_, kind)| [Failure::KIND, Search::KIND].contains(&kind)) {
        let revision = || read::<u64>(file, id.word() + field!(Failure.revision));
        let end = (id.word() + (image.0[id.word()] >> 32) as usize).min(image.0.len());
        let mut whole = false;
        for _ in 0..ATTEMPTS {
            let before = revision()?;
            file.fill(id.word() + 1, &mut image.0[id.word() + 1..end])?;
            whole = before != 0 && revision()? == before;
            if whole {
                break;
            }
        }
        if !whole {
            leave_out_slot(image, id);
        }
    }
    Ok(())
}

fn leave_out_slot(image: &mut Image, id: Id) {
    image.set::<Failure>(id, field!(Failure.revision), 0u64);
    image.set::<Search>(id, field!(Search.revision), 0u64);
}

/// A table is copied before its histories. A slot that was given to another stretch meanwhile may have parts of both.
fn drop_changed_stretches(file: &File, image: &mut Image) -> io::Result<()> {
    for (id, _) in image.records()?.into_iter().filter(|&(_, kind)| kind == Stretches::KIND) {
        let table = id.word() + Stretches::TAIL;
        let [then, now]: [[Progress; STRETCHES]; 2] = [read(image, table)?, read(file, table)?];
        for slot in (0..STRETCHES).filter(|&slot| then[slot] != now[slot]) {
            image.set::<Stretches>(id, Stretches::TAIL + slot * words::<Progress>(), 0u64);
        }
    }
    Ok(())
}

/// The newest event of a counter set, if it has had one.
pub fn newest(file: &File, counter_set: Id) -> io::Result<Option<Event>> {
    let mut log = Log::start(file, counter_set)?;
    log.collect(file)?;
    Ok(log.events.pop())
}

struct Log {
    counter_set: Id,
    next: u64,
    events: Vec<Event>,
}

impl Log {
    /// It starts with the newest event, whose rows may not be written yet.
    fn start(file: &File, counter_set: Id) -> io::Result<Self> {
        Ok(Self { counter_set, next: published(file, counter_set)?.max(1), events: Vec::new() })
    }

    /// False if the writer has lapped the ring since the last call. The newest event is collected even then.
    fn collect(&mut self, file: &File) -> io::Result<bool> {
        let newest = published(file, self.counter_set)?;
        if newest < self.next {
            return Ok(true);
        }
        let first = self.next;
        // The slot after the newest may be half written.
        let lapped = |newest: u64| newest.saturating_sub(first) >= RING_EVENTS - 1;
        if lapped(newest) {
            self.next = newest;
        }
        while self.next <= newest {
            let count = (newest - self.next + 1).min(RING_EVENTS - self.next % RING_EVENTS);
            let known = self.events.len();
            self.events.resize(known + count as usize, Event::default());
            file.fill(
                self.counter_set.word() + counter_set::event(self.next),
                bytemuck::cast_slice_mut(&mut self.events[known..]),
            )?;
            self.next += count;
        }
        Ok(!lapped(published(file, self.counter_set)?))
    }
}

fn published(file: &File, counter_set: Id) -> io::Result<u64> {
    Ok(read::<u64>(file, counter_set.word() + field!(CounterSet.published))?.min(u64::MAX / 2))
}
