//! What all parts of one process's conversion share.

use gpualloc_report::{Frame, Layer, Open, Phase};
use gpualloc_stats::layout::{Moment, Progress, StepEnd};
use gpualloc_stats::read::{self, CounterSet};

use crate::track::job::cells::Cells;
use crate::track::job::sources::Sources;
use crate::track::job::symbols::Symbols;
use crate::track::job::{Description, Detail};

pub struct Context<'a> {
    pub job: &'a Description,
    /// None if stacks are left out.
    pub symbols: Option<&'a Symbols>,
    pub sources: Sources,
    pub cells: Cells<'a>,
    pub detail: Detail,
    pub started_ns: u64,
    /// When the process ended, or now if it is running.
    pub until_ns: u64,
    /// It has steps. A program that only infers never ends one, and is not said to be in its first.
    pub trains: bool,
    /// How far it has come in all its counter sets.
    pub latest: Progress,
    pub step_ends: &'a [StepEnd],
}

impl Context<'_> {
    pub fn frames(&self, stack: &[read::Frame]) -> Vec<Frame> {
        let stack = without_spawns_command(stack);
        let mut frames = self.symbols.map(|symbols| symbols.frames(stack)).unwrap_or_default();
        self.sources.add_text(&mut frames, stack);
        self.cells.name(&mut frames);
        frames
    }

    pub fn step_and_phase(&self, moment: Moment) -> (Option<u64>, Option<Open<Phase>>) {
        (self.trains.then(|| moment.step()), moment.phase().map(Open::from))
    }

    pub fn seconds(&self, at_ns: u64) -> f64 {
        self.job.seconds(at_ns.clamp(self.started_ns, self.until_ns))
    }
}

/// `multiprocessing` starts a worker by `python -c`, and that line would pass for the user's own.
fn without_spawns_command(stack: &[read::Frame]) -> &[read::Frame] {
    let is_in =
        |frame: &read::Frame, part: &str| matches!(frame, read::Frame::Python { code, .. } if code.file.contains(part));
    match stack {
        [rest @ .., command]
            if is_in(command, "<string>") && rest.last().is_some_and(|it| is_in(it, "/multiprocessing/")) =>
        {
            rest
        }
        _ => stack,
    }
}

pub fn layer(counter_set: &CounterSet) -> Layer {
    Layer::named(&counter_set.layer)
}

/// A counter set is also made for a first allocation that fails.
pub fn used(counter_sets: &[CounterSet]) -> impl Iterator<Item = &CounterSet> {
    counter_sets.iter().filter(|counter_set| counter_set.totals.allocs != 0 || counter_set.totals.peak_bytes != 0)
}
