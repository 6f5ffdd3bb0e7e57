//! Checked access to records, in a stats file's file or in a copy of it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::fence;

use bytemuck::Pod;

use crate::layout::*;

pub fn damaged(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}

pub trait Source {
    fn fill(&self, at: usize, words: &mut [u64]) -> io::Result<()>;

    fn record<R: Record>(&self, id: Id) -> io::Result<R> {
        if read::<u64>(self, id.word())? as u32 != R::KIND {
            return Err(damaged("a record is not of the kind expected"));
        }
        read(self, id.word() + 1)
    }

    fn header(&self) -> io::Result<Header> {
        let header: Header = self.record(Id::HEADER)?;
        match (header.magic, header.version) {
            (MAGIC, VERSION) if header.used_words <= MAX_FILE_BYTES as u64 / 8 => Ok(header),
            (MAGIC, version) if version != VERSION => Err(damaged("another version of gpualloc wrote it")),
            _ => Err(damaged("its header is overwritten")),
        }
    }

    /// Oldest first. Counter sets and devices are chained, so that they can be found without reading everything.
    fn chain<R: Record>(&self, mut id: Id, previous: fn(&R) -> Id) -> io::Result<Vec<(Id, R)>> {
        let mut records = Vec::new();
        while id != Id::NONE {
            if records.len() == MAX_COUNTER_SETS {
                return Err(damaged("its records form a loop"));
            }
            let record = self.record(id)?;
            records.push((id, record));
            id = previous(&record);
        }
        records.reverse();
        Ok(records)
    }

    fn counter_sets(&self, header: &Header) -> io::Result<Vec<(Id, CounterSet)>> {
        self.chain(header.last_counter_set, |counter_set: &CounterSet| counter_set.previous)
    }

    /// Empty for no record.
    fn text(&self, id: Id) -> io::Result<Vec<u8>> {
        if id == Id::NONE {
            return Ok(Vec::new());
        }
        let bytes = (self.record::<Text>(id)?.bytes as usize).min(MAX_TEXT_BYTES);
        let words = self.words(id.word() + Text::TAIL, bytes.div_ceil(8))?;
        Ok(bytemuck::cast_slice(&words)[..bytes].to_vec())
    }

    fn words(&self, at: usize, count: usize) -> io::Result<Vec<u64>> {
        let mut words = std::vec![0; count];
        self.fill(at, &mut words).map(|()| words)
    }
}

pub fn read<T: Pod>(source: &(impl Source + ?Sized), at: usize) -> io::Result<T> {
    let mut value = [T::zeroed()];
    source.fill(at, bytemuck::cast_slice_mut(&mut value)).map(|()| value[0])
}

impl Source for File {
    fn fill(&self, at: usize, words: &mut [u64]) -> io::Result<()> {
        // The writer orders its stores, and the reader relies on its reads being done in the order in which it asks.
        // A system call is no barrier, so on a processor that reorders loads this takes a fence.
        self.read_exact_at(bytemuck::cast_slice_mut(words), at as u64 * 8).inspect(|()| fence(Acquire))
    }
}

/// A copy of a stats file's records.
pub struct Image(pub Vec<u64>);

impl Source for Image {
    fn fill(&self, at: usize, words: &mut [u64]) -> io::Result<()> {
        words.copy_from_slice(self.0.get(at..at + words.len()).ok_or_else(|| damaged("a record lies past its end"))?);
        Ok(())
    }
}

impl Image {
    /// Each record, with its kind.
    pub fn records(&self) -> io::Result<Vec<(Id, u32)>> {
        let (mut records, mut at) = (Vec::new(), 0);
        while let Some(&head) = self.0.get(at) {
            let words = (head >> 32) as usize;
            if words == 0 || !words.is_multiple_of(LINE_WORDS) {
                return Err(damaged("a record has no length"));
            }
            records.push((Id((at / LINE_WORDS) as u64), head as u32));
            at += words;
        }
        Ok(records)
    }

    /// Does nothing unless `id` is a record of kind `R`.
    pub fn set<R: Record>(&mut self, id: Id, field: usize, value: impl Pod) {
        let words: &[u64] = bytemuck::cast_slice(core::slice::from_ref(&value));
        let at = id.word() + field;
        if self.0.get(id.word()).is_some_and(|&head| head as u32 == R::KIND)
            && let Some(target) = self.0.get_mut(at..at + words.len())
        {
            target.copy_from_slice(words);
        }
    }
}
