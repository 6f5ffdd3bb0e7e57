//! Chooses the failed allocation that matters most, and explains it.

use std::rc::Rc;

use crate::format::{Failure, Layer, Open, Phase, Placed, Report};
use crate::sorting::Sort;
use crate::text::Size;
use crate::wording;
use crate::wording::Names;

/// Other threads may still allocate for a moment while a process dies. Any later, and it went on.
const DYING_S: f64 = 1.0;

pub struct OutOfMemory<'a> {
    pub placed: Placed<'a>,
    pub failure: &'a Failure,
    /// The program caught the error, as one does that searches for the largest batch.
    pub survived: bool,
    /// How many other processes ran out too.
    other_processes: usize,
    pub(super) names: Names,
    /// Of the whole job.
    pub(super) usages: Rc<[Placed<'a>]>,
}

impl<'a> OutOfMemory<'a> {
    /// Of each process's last failure, the first that was fatal: one rank's death often brings down the rest.
    pub fn of(report: &'a Report) -> Option<Self> {
        let (names, usages): (_, Rc<[Placed]>) = (Names::of(report), report.usages().into());
        let last_failures = usages.iter().copied().filter_map(|placed| {
            let failure = last_failure(&placed.usage.failures)?;
            let went_on = placed.usage.last_alloc_s.is_some_and(|last_s| last_s > failure.at_s + DYING_S);
            Some(Self {
                placed,
                failure,
                survived: report.succeeded() || went_on,
                other_processes: 0,
                names,
                usages: usages.clone(),
            })
        });
        let mut all: Vec<Self> = last_failures.collect();
        let other_processes =
            all.windows(2).filter(|pair| pair[0].placed.process.id != pair[1].placed.process.id).count();
        all.order_by(|a, b| a.survived.cmp(&b.survived).then(a.failure.at_s.total_cmp(&b.failure.at_s)));
        all.into_iter().next().map(|first| Self { other_processes, ..first })
    }

    /// One process's last failure on one device, to be told in full whether or not the process has gone on.
    pub fn last_on(report: &'a Report, placed: Placed<'a>) -> Option<Self> {
        let (failure, usages) = (last_failure(&placed.usage.failures)?, report.usages().into());
        Some(Self { placed, failure, survived: false, other_processes: 0, names: Names::of(report), usages })
    }

    pub fn headline(&self) -> String {
        let Failure { requested_bytes, tid, thread_name, at_s, .. } = self.failure;
        let thread = match (thread_name.as_deref().filter(|name| !name.is_empty()), tid) {
            (Some(name), Some(tid)) => format!("thread {name} ({tid})"),
            (Some(name), None) => format!("thread {name}"),
            (None, Some(tid)) => format!("thread {tid}"),
            (None, None) => "the program".to_owned(),
        };
        let process = self.placed.process;
        // A loop with no optimizer is in its first step for ever.
        let counts_steps = process.steps.is_some() || (self.failure.phase.is_some() && self.failure.growth.is_empty());
        let named = self.names.several_processes || process.rank.is_some();
        format!(
            "Out of memory{} on {} after {}: {thread}{} asked for {}{}{}",
            if self.survived { ", which the program survived," } else { "" },
            self.names.device_of(self.placed),
            wording::duration(*at_s),
            if named { format!(" of {}", self.names.process(process)) } else { String::new() },
            Size(*requested_bytes),
            match (&self.failure.phase, self.failure.step.filter(|_| counts_steps)) {
                (Some(phase), Some(step)) => format!(" in the {} of step {step}", phase_name(phase)),
                (Some(phase), None) => format!(" in a {}", phase_name(phase)),
                (None, Some(step)) => format!(" in step {step}"),
                (None, None) => String::new(),
            },
            match self.other_processes {
                0 => String::new(),
                others => format!(" ({} ran out too)", wording::count(others, "other process")),
            }
        )
    }

    /// What was in use at that instant, largest first. Empty if the layer has no categories.
    pub fn categories(&self) -> Vec<(&str, u64)> {
        let mut all: Vec<_> = self.failure.categories.iter().map(|(name, bytes)| (name.name(), *bytes)).collect();
        all.order_by_key(|(_, bytes)| std::cmp::Reverse(*bytes));
        all.retain(|(_, bytes)| *bytes > self.failure.live_bytes / 100);
        if matches!(all[..], [("other", _)]) { Vec::new() } else { all }
    }

    /// Who had the card's memory at that instant, as far as is known.
    pub fn state(&self) -> Vec<(String, u64)> {
        let failure = self.failure;
        let framework = failure.layer.is_framework().then(|| failure.layer.owner());
        let owner = framework.unwrap_or("this process");
        let some = |bytes: Option<u64>| bytes.filter(|bytes| *bytes > 0);
        let known_bytes = failure.known_bytes();
        let capacity_and_free = self.placed.capacity_bytes().zip(failure.device_free_bytes);
        let rest_bytes = capacity_and_free.and_then(|(all, free)| all.checked_sub(free)?.checked_sub(known_bytes));
        let terms = [
            (format!("in use by {owner}"), Some(failure.live_bytes)),
            (format!("cached by {owner}"), some(failure.cached_bytes)),
            ("other libraries".to_owned(), some(failure.other_libraries_bytes)),
            ("other processes".to_owned(), some(failure.other_processes_bytes)),
            ("context etc.".to_owned(), some(rest_bytes)),
            ("free on the card".to_owned(), failure.device_free_bytes),
        ];
        terms.into_iter().filter_map(|(name, bytes)| Some((name, bytes?))).collect()
    }
}

fn phase_name(phase: &Open<Phase>) -> String {
    if *phase == Phase::Optimizer { "optimizer's update".to_owned() } else { format!("{phase} pass") }
}

/// A framework's failure comes with one of the driver's, at the same moment, that says less.
fn last_failure(failures: &[Failure]) -> Option<&Failure> {
    let mut unrecovered = failures.iter().rev().filter(|failure| !failure.recovered);
    let last = unrecovered.clone().next()?;
    unrecovered.find(|failure| failure.layer != Layer::DRIVER && failure.at_s + DYING_S >= last.at_s).or(Some(last))
}
