//! The processes of a job that have ended. Those that matter most stay whole, and the others are [folded](fold).
//!
//! All are kept as compressed JSON, so that only a report that is being made takes much memory.

use std::cmp::Reverse;
use std::mem;

use gpualloc_report::text::json_line;
use gpualloc_report::{Layer, Process, Usage, total};
use miniz_oxide::deflate::compress_to_vec;
use miniz_oxide::inflate::decompress_to_vec;

use super::convert::Entry;
use super::{Detail, fold};

/// Of all the whole ones together.
const MOST_JSON_BYTES: usize = 4 << 20;
/// But this many stay whole whatever their size: all the ranks of a node, or a few of a long series of processes.
const WHOLE_OF_FEW: usize = 16;
const WHOLE_OF_MANY: usize = 4;
const MOST_FEW: usize = 64;
/// Folded ones are alike, so they compress well together.
const BATCH: usize = 128;

#[derive(Default)]
pub struct Ended {
    whole: Vec<Whole>,
    batches: Vec<Packed>,
    next_batch: Vec<Entry>,
}

struct Whole {
    packed: Packed,
    folded: Entry,
    measures: Measures,
}

#[derive(Clone, Copy, Default)]
struct Measures {
    json_bytes: usize,
    peak_bytes: u64,
    unfreed_bytes: u64,
    ran_out: bool,
}

impl Ended {
    /// Whether the room for whole processes is used up, so that the next one may be folded at once.
    pub fn is_full(&self) -> bool {
        self.len() > MOST_FEW && self.len() > self.whole.len()
    }

    /// Whether this process would take the place of a whole one. Its stacks do not matter.
    pub fn outranks_one(&self, entry: &Entry) -> bool {
        let all = self.measures_with(entry.process.as_ref().map(Measures::of).unwrap_or_default());
        least_telling(&all) != self.whole.len()
    }

    fn measures_with(&self, latest: Measures) -> Vec<Measures> {
        self.whole.iter().map(|whole| whole.measures).chain([latest]).collect()
    }

    pub fn add_folded(&mut self, entry: Entry) {
        if entry.process.is_some() || !entry.warnings.is_empty() {
            self.keep_folded(folded(entry));
        }
    }

    pub fn add(&mut self, entry: Entry) {
        let Some(process) = &entry.process else { return self.add_folded(entry) };
        let (json, is_few) = (json_of(std::slice::from_ref(&entry)), self.len() < MOST_FEW);
        let measures = Measures { json_bytes: json.len(), ..Measures::of(process) };
        let mut all = self.measures_with(measures);
        let mut stays_whole = true;
        while all.len() > if is_few { WHOLE_OF_FEW } else { WHOLE_OF_MANY }
            && all.iter().map(|one| one.json_bytes).sum::<usize>() > MOST_JSON_BYTES
        {
            let least = least_telling(&all);
            all.remove(least);
            if least == self.whole.len() {
                stays_whole = false;
            } else {
                let folded = self.whole.remove(least).folded;
                self.keep_folded(folded);
            }
        }
        if !stays_whole {
            return self.add_folded(entry);
        }
        self.whole.push(Whole { packed: Packed::of(&json), folded: folded(entry), measures });
    }

    fn keep_folded(&mut self, entry: Entry) {
        self.next_batch.push(entry);
        if self.next_batch.len() == BATCH {
            self.batches.push(Packed::of(&json_of(&mem::take(&mut self.next_batch))));
        }
    }

    fn len(&self) -> usize {
        self.whole.len() + self.batches.len() * BATCH + self.next_batch.len()
    }

    pub fn entries(&self, detail: Detail) -> Vec<Entry> {
        let mut entries = Vec::with_capacity(self.len());
        // A copy also drops the spare room that parsing leaves in each list.
        for packed in self.whole.iter().map(|whole| &whole.packed).chain(&self.batches) {
            entries.extend(packed.unpack().iter().map(|entry| entry.copy(detail)));
        }
        entries.extend(self.next_batch.iter().map(|entry| entry.copy(detail)));
        entries
    }
}

fn folded(mut entry: Entry) -> Entry {
    entry.process.iter_mut().for_each(fold::process);
    entry
}

impl Measures {
    fn of(process: &Process) -> Self {
        let allocated = |usage: &Usage| {
            let layers = usage.layers.iter().filter(|(layer, _)| **layer != Layer::NVML);
            layers.map(|(layer, counter)| (counter.peak_bytes, usage.unfreed_bytes(layer))).collect::<Vec<_>>()
        };
        let on_host = process.layers.iter().map(|(layer, counter)| (counter.peak_bytes, process.unfreed_bytes(layer)));
        let (peaks, unfreed): (Vec<_>, Vec<_>) = process.devices.iter().flat_map(allocated).chain(on_host).unzip();
        Self {
            json_bytes: 0,
            peak_bytes: total(peaks),
            unfreed_bytes: total(unfreed),
            ran_out: process.devices.iter().flat_map(|usage| &usage.failures).any(|failure| !failure.recovered),
        }
    }
}

/// The one with the lowest peak, and of equals the latest. Spared are the first and the last that ran out of memory,
/// and the one that left most unfreed, since the summary explains those. `all` is in the order of their ends.
fn least_telling(all: &[Measures]) -> usize {
    let leaking = (0..all.len()).rev().filter(|&index| all[index].unfreed_bytes > 0);
    let spared = [
        all.iter().position(|one| one.ran_out),
        all.iter().rposition(|one| one.ran_out),
        leaking.max_by_key(|&index| all[index].unfreed_bytes),
    ];
    let rank = |&index: &usize| (spared.contains(&Some(index)), all[index].peak_bytes, Reverse(index));
    (0..all.len()).min_by_key(rank).unwrap_or(0)
}

fn json_of(entries: &[Entry]) -> String {
    json_line(&entries).expect("an entry has only text for keys")
}

struct Packed(Box<[u8]>);

impl Packed {
    fn of(json: &str) -> Self {
        const FASTEST: u8 = 1;
        Self(compress_to_vec(json.as_bytes(), FASTEST).into())
    }

    fn unpack(&self) -> Vec<Entry> {
        let json = decompress_to_vec(&self.0).expect("it was compressed here");
        str::from_utf8(&json).ok().and_then(|json| serde_json::from_str(json).ok()).expect("it was written here")
    }
}
