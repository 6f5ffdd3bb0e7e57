//! Stands in for the tracker: it takes a made-up program's events, and gives the process that a report would have.

use std::collections::BTreeMap;

use crate::format::{
    Category, CategoryUsage, Frame, Layer, LayerHistory, Process, Progress, Site, SiteHistory, Usage, made_up,
};
use crate::verdicts::judge_process;

const STRETCHES: usize = 64;

/// What may differ between two runs of one program without changing a verdict.
#[derive(Clone, Copy)]
pub struct Guise {
    pub function: &'static str,
    pub seconds_per_alloc: f64,
    pub lines_descend: bool,
}

impl Guise {
    pub const PLAIN: Self = Self { function: "work", seconds_per_alloc: 1e-3, lines_descend: false };
}

pub struct Block(usize, u64);

struct RecordedSite {
    lines: Vec<u32>,
    category: Category,
    allocs: u64,
    /// The least bytes, the fewest blocks and the most bytes in the current stretch, and the bytes and the blocks now.
    held: [u64; 5],
    history: Vec<[u64; 5]>,
}

#[derive(Default)]
pub struct Recorder {
    pub now: Progress,
    has_categories: bool,
    places: Vec<RecordedSite>,
    by_lines: BTreeMap<Vec<u32>, usize>,
    stretches: Vec<Progress>,
    allocs_at_step_end: u64,
    due_allocs: u64,
}

impl Recorder {
    pub fn new(has_categories: bool) -> Self {
        Self { has_categories, ..Self::default() }
    }

    /// `lines` is the stack, outermost first. Activations and temporaries are made within a module.
    pub fn alloc(&mut self, lines: &[u32], category: Category, bytes: u64) -> Block {
        let index = *self.by_lines.entry(lines.to_vec()).or_insert_with(|| {
            let history = vec![[0; 5]; self.stretches.len()];
            self.places.push(RecordedSite { lines: lines.to_vec(), category, allocs: 0, held: [0; 5], history });
            self.places.len() - 1
        });
        let RecordedSite { allocs, held: [_, _, most, live, blocks], .. } = &mut self.places[index];
        (*allocs, *live, *blocks, *most) = (*allocs + 1, *live + bytes, *blocks + 1, (*live + bytes).max(*most));
        (self.now.allocs, self.now.process_allocs) = (self.now.allocs + 1, self.now.allocs + 1);
        if self.now.allocs >= self.due_allocs {
            self.end_stretch();
        }
        Block(index, bytes)
    }

    pub fn free(&mut self, blocks: impl IntoIterator<Item = Block>) {
        for Block(index, bytes) in blocks {
            let [least, fewest, _, live, blocks] = &mut self.places[index].held;
            (*live, *blocks, *least) = (*live - bytes, *blocks - 1, (*live - bytes).min(*least));
            *fewest = (*fewest).min(*blocks);
            self.now.process_frees += 1;
        }
    }

    pub fn end_step(&mut self) {
        self.now.steps += 1;
        self.end_stretch();
        self.due_allocs += 3 * (self.now.allocs - std::mem::replace(&mut self.allocs_at_step_end, self.now.allocs));
    }

    fn end_stretch(&mut self) {
        let allocs = self.now.allocs;
        self.due_allocs = allocs + (allocs / 512).max(1);
        if self.stretches.len() == STRETCHES {
            let cost = |first: usize| {
                let start = first.checked_sub(1).map_or(0, |before| self.stretches[before].allocs);
                ((self.stretches[first + 1].allocs - start) as f64).powi(2) / (allocs - start + 1) as f64
            };
            let first = (0..STRETCHES - 1).min_by(|a, b| cost(*a).total_cmp(&cost(*b))).unwrap();
            self.stretches.remove(first);
            for RecordedSite { history, .. } in &mut self.places {
                let ([least, fewest, most, ..], later) = (history.remove(first), &mut history[first]);
                (later[0], later[1], later[2]) = (later[0].min(least), later[1].min(fewest), later[2].max(most));
            }
        }
        self.stretches.push(self.now);
        for RecordedSite { history, held, .. } in &mut self.places {
            history.push(*held);
            (held[0], held[1], held[2]) = (held[3], held[4], held[3]);
        }
    }

    pub fn judged(&self, guise: Guise) -> Usage {
        let site = |place: &RecordedSite| {
            let line = |line: &u32| if guise.lines_descend { 100_000 - line } else { *line };
            let mut stack = made_up::stack(&place.lines.iter().map(line).collect::<Vec<_>>());
            stack.iter_mut().for_each(|frame| frame.function = Some(guise.function.into()));
            if self.has_categories && [Category::Activations, Category::Temporaries].contains(&place.category) {
                let file = Some("/env/site-packages/torch/nn/modules/module.py".into());
                stack.insert(0, Frame { file, ..Frame::default() });
            }
            let site = made_up::site(stack, self.has_categories.then_some(place.category));
            Site { allocs: place.allocs, live_bytes: place.held[3], ..site }
        };
        let history = |(index, place): (usize, &RecordedSite)| SiteHistory {
            site: Some(index),
            held: place.history.iter().map(|&[a, b, c, d, e]| [1, a, b, c, d, e]).collect(),
        };
        let timed = |at: &Progress| Progress { at_s: at.allocs as f64 * guise.seconds_per_alloc, ..*at };
        // As in a real report, frees are known only as of the last stretch.
        let now =
            Progress { steps: self.now.steps, passes: self.now.passes, ..self.stretches[self.stretches.len() - 1] };
        let histories = vec![LayerHistory {
            layer: Layer::TORCH,
            stretches: self.stretches.iter().map(timed).collect(),
            now: timed(&now),
            sites: self.places.iter().enumerate().map(history).collect(),
        }];
        let name = Category::Other.into();
        let exact = CategoryUsage { layer: Layer::TORCH, name, live_bytes: 0, at_peak_bytes: 0, exact: true };
        let categories = self.has_categories.then_some(exact).into_iter().collect();
        let usage = Usage { sites: self.places.iter().map(site).collect(), histories, categories, ..Usage::default() };
        let mut process = Process { devices: vec![usage], ..Process::default() };
        judge_process(&mut process);
        process.devices.remove(0)
    }
}
