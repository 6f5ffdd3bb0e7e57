//! Finds the lines of a layer that kept gaining memory, from the histories of its sites.

mod history;
mod rise;
mod window;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use gpualloc_report::sites::{Label, is_users};
use gpualloc_report::sorting::Sort;
use gpualloc_report::{Category, Frame, Growth, Layer, total};
use gpualloc_stats::layout::Progress;
use gpualloc_stats::read::{self, CounterSet};
use history::Stretch;
use rise::{Rise, Run, Subject};

use super::Context;
use super::breakdown::library_of;
use super::categories::{has_categories, main_category};

/// How many blocks a site must gain where no step or pass shows a loop. The second is for those that a model's layers
/// may have made, and is more than a model has layers.
const BLOCKS_OF_A_LOOP: u64 = 12;
const BLOCKS_OF_MORE_THAN_A_MODEL: u64 = 256;
/// What PyTorch, Keras and Flax call a layer's function.
const LAYER_FUNCTIONS: [&str; 3] = ["forward", "call", "__call__"];
/// Every operation passes through a function of such a name in these.
const RUNTIMES: [&str; 2] = ["/jax/_src/", "/tensorflow/python/"];
/// A function that has one of these words in its name reads something that was saved.
const LOADING_WORDS: [&str; 3] = ["load", "restore", "pretrained"];
/// The most blocks that loading frees for each one that it keeps.
const CONVERSIONS: u64 = 6;
const MOST_LINES: usize = 64;

/// A site with a history.
struct Candidate<'a> {
    site: &'a read::Site,
    stack: Vec<Frame>,
    library: Option<String>,
    category: Option<Category>,
    history: Vec<Stretch>,
    subject: Subject,
}

impl Context<'_> {
    /// Largest first.
    pub(super) fn growth(&self, counter_sets: &[CounterSet]) -> Vec<Growth> {
        let mut all: Vec<Growth> =
            counter_sets.iter().flat_map(|one| self.growth_in(counter_sets, one, None)).collect();
        all.order_by_key(|growth| Reverse(growth.grown_bytes));
        all
    }

    /// As of the failure if there is one, and otherwise of now.
    pub(super) fn growth_in(
        &self,
        counter_sets: &[CounterSet],
        counter_set: &CounterSet,
        failure: Option<&read::Failure>,
    ) -> Vec<Growth> {
        let (layer, totals) = (Layer::named(&counter_set.layer), counter_set.totals);
        // A program that has died of a failure grew until then, and what its handlers did afterwards is no evidence.
        let fatal = counter_set.failures.iter().find(|one| !one.recovered && one.progress.allocs == totals.allocs);
        let failure = failure.or(fatal);
        let now = Progress { allocs: totals.allocs, at_ns: self.until_ns, ..self.progress };
        let end = failure.map_or(now, |failure| failure.progress);
        let failed_in_loop = failure.is_some_and(|failure| self.served(counter_set, failure) >= BLOCKS_OF_A_LOOP - 1);
        let run = Run { end, failed: failure.is_some(), failed_in_loop, peak_bytes: totals.peak_bytes };

        // A pool's cache follows what is in use, which the pool's own layer shows.
        let has_layer = |pool: Layer| counter_sets.iter().any(|other| other.layer == pool.name());
        let is_cache = |one: &Candidate| {
            one.library.as_deref().and_then(Layer::pooled_by).is_some_and(|pool| pool != layer && has_layer(pool))
        };
        let mut lines: BTreeMap<_, Vec<Candidate>> = BTreeMap::new();
        for candidate in self.candidates(counter_set, end, failure).filter(|one| !is_cache(one)) {
            lines.entry((Label::trail(&candidate.stack), candidate.library.clone())).or_default().push(candidate);
        }
        let mut found: Vec<(Rise, &Candidate)> = lines.values().filter_map(|line| rise_of_line(line, run)).collect();
        found.order_by_key(|(rise, _)| Reverse(rise.grown_bytes));
        found.truncate(MOST_LINES);
        self.drop_loading(counter_set, &mut found);

        // Blocks that take the place of another line's, as in a full buffer or a conversion, add nothing.
        let lost = |since| total(lines.values().flatten().map(|one| history::steady_fall(&one.history, since)));
        let grown_bytes = total(found.iter().map(|(rise, _)| rise.grown_bytes));
        if found.first().is_some_and(|(rise, _)| lost(rise.since) >= grown_bytes - grown_bytes / 4) {
            return Vec::new();
        }
        let convert = |(rise, candidate): (Rise, &Candidate)| Growth {
            layer: layer.clone(),
            library: candidate.library.clone(),
            category: candidate.category.map(Into::into),
            grown_bytes: rise.grown_bytes,
            live_blocks: rise.blocks,
            bytes_per_step: rise.bytes_per_step.map(|bytes| bytes.round() as u64),
            bytes_per_s: rise.bytes_per_s.round() as u64,
            since_s: self.seconds(rise.since.at_ns),
            released: rise.released,
            stack: candidate.stack.clone(),
        };
        found.into_iter().map(convert).collect()
    }

    /// How often the call that failed had succeeded. JAX's failure is seen after that call, so only its line is known.
    fn served(&self, counter_set: &CounterSet, failure: &read::Failure) -> u64 {
        let line = counter_set.polled.then(|| users_frames(self.frames(&failure.stack)));
        let is_asker = |site: &&read::Site| match &line {
            Some(line) => !site.history.is_empty() && users_frames(self.frames(&site.stack)) == *line,
            None => Arc::ptr_eq(&failure.stack, &site.stack),
        };
        total(counter_set.sites.iter().filter(is_asker).map(|site| site.allocs))
    }

    /// A line that loads a model frees the few blocks that it converts from. In a loop, other lines free theirs too.
    fn drop_loading(&self, counter_set: &CounterSet, found: &mut Vec<(Rise, &Candidate)>) {
        let mut allocs: BTreeMap<Vec<Frame>, u64> = BTreeMap::new();
        for site in counter_set.sites.iter().take_while(|_| found.iter().any(|(rise, _)| rise.frees.is_some())) {
            let sum = allocs.entry(users_frames(self.frames(&site.stack))).or_default();
            *sum = sum.saturating_add(site.allocs);
        }
        found.retain(|(rise, candidate)| {
            let line = users_frames(candidate.stack.clone());
            let Some(frees) = rise.frees.filter(|_| !line.is_empty()) else { return true };
            let beneath = allocs.iter().filter(|(stack, _)| stack.ends_with(&line));
            let own_frees = total(beneath.map(|(_, allocs)| *allocs)).saturating_sub(rise.blocks);
            own_frees / CONVERSIONS > rise.blocks || frees.saturating_sub(own_frees) > rise.blocks / 16
        });
    }

    fn candidates<'a>(
        &self,
        counter_set: &'a CounterSet,
        end: Progress,
        failure: Option<&read::Failure>,
    ) -> impl Iterator<Item = Candidate<'a>> {
        let (categorised, start) =
            (has_categories(counter_set), Progress { at_ns: self.started_ns, ..Progress::default() });
        let ends = counter_set.stretches.iter().copied().take_while(move |to| to.allocs <= end.allocs);
        let bounds = [start].into_iter().chain(ends.clone()).zip(ends);
        counter_set.sites.iter().filter(|site| !site.history.is_empty()).map(move |site| {
            let (stack, category) = (self.frames(&site.stack), categorised.then(|| main_category(site)));
            let history = bounds.clone().zip(&site.history).map(|((from, to), &held)| Stretch { from, to, held });
            let failed_here = failure.filter(|failure| Arc::ptr_eq(&failure.stack, &site.stack));
            Candidate {
                site,
                library: library_of(site),
                category,
                history: history.collect(),
                subject: subject(&stack, category, failed_here.map(|failure| failure.requested_bytes)),
                stack,
            }
        })
    }
}

fn users_frames(stack: Vec<Frame>) -> Vec<Frame> {
    stack.into_iter().filter(is_users).collect()
}

fn subject(stack: &[Frame], category: Option<Category>, requested_bytes: Option<u64>) -> Subject {
    let in_runtime = |frame: &Frame| frame.file.iter().any(|file| RUNTIMES.iter().any(|path| file.contains(path)));
    let frames = stack.iter().filter(|frame| frame.library.is_none() && !in_runtime(frame));
    let functions = frames.filter_map(|frame| frame.function.as_deref());
    let in_layer = functions.filter_map(|name| name.rsplit('.').next()).any(|name| LAYER_FUNCTIONS.contains(&name));
    let blocks_without_passes = match category {
        None if in_layer => Some(BLOCKS_OF_MORE_THAN_A_MODEL),
        None | Some(Category::Other) => Some(BLOCKS_OF_A_LOOP),
        Some(Category::Activations) if !in_layer => Some(BLOCKS_OF_MORE_THAN_A_MODEL),
        Some(_) => None,
    };
    let names = stack.iter().filter_map(|frame| frame.function.as_deref());
    let loads = names.flat_map(|name| name.split(['_', '.', ':', '('])).any(|word| LOADING_WORDS.contains(&word));
    Subject { blocks_without_passes, lasting: blocks_without_passes == Some(BLOCKS_OF_A_LOOP), loads, requested_bytes }
}

/// Each stack is judged alone, since another of the line may vary by more than it gains. The rest are judged together,
/// since each may gain too seldom to show.
fn rise_of_line<'a, 'b>(line: &'a [Candidate<'b>], run: Run) -> Option<(Rise, &'a Candidate<'b>)> {
    let (mut rises, mut rest) = (Vec::new(), Vec::new());
    for candidate in line {
        match rise::find(&candidate.history, run, candidate.subject) {
            Some(rise) => rises.push((rise, candidate)),
            None => rest.push(candidate),
        }
    }
    let largest = rest.iter().copied().max_by_key(|one| one.site.at_peak_bytes.max(one.site.live_bytes));
    if let Some(largest) = largest.filter(|_| rest.len() > 1) {
        let histories: Vec<&[Stretch]> = rest.iter().map(|one| one.history.as_slice()).collect();
        rises.extend(rise::find(&history::sum(&histories), run, largest.subject).map(|rise| (rise, largest)));
    }
    rises.order_by_key(|(rise, _)| Reverse(rise.grown_bytes));
    rises.into_iter().reduce(|(a, largest), (b, _)| {
        let sum = Rise {
            grown_bytes: a.grown_bytes.saturating_add(b.grown_bytes),
            blocks: a.blocks.saturating_add(b.blocks),
            bytes_per_step: a.bytes_per_step.map(|bytes| bytes + b.bytes_per_step.unwrap_or(0.0)),
            bytes_per_s: a.bytes_per_s + b.bytes_per_s,
            ..a
        };
        (sum, largest)
    })
}
