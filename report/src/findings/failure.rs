//! Chooses the failed allocation that matters most, and explains it.

use std::rc::Rc;

use crate::format::{Failure, IdleDevice, JoinedUsage, Largest, Layer, Open, Phase, Report};
use crate::text::Size;
use crate::verdicts::survived;
use crate::wording;
use crate::wording::Names;

pub struct OutOfMemory<'a> {
    pub joined: JoinedUsage<'a>,
    pub failure: &'a Failure,
    /// The program caught the error, as one does that searches for the largest batch.
    pub survived: bool,
    /// How many other processes ran out too.
    other_processes: usize,
    pub(super) names: Names,
    /// Of the whole job.
    pub(super) usages: Rc<[JoinedUsage<'a>]>,
    pub(super) idle_devices: &'a [IdleDevice],
}

impl<'a> OutOfMemory<'a> {
    /// Of each process's last failure, the first that was fatal: one rank's death often brings down the rest.
    pub fn of(report: &'a Report) -> Option<Self> {
        let (names, usages): (_, Rc<[JoinedUsage]>) = (Names::of(report), report.usages().into());
        let last_failures = usages.iter().copied().filter_map(|joined| {
            let failure = last_failure(&joined.usage.failures)?;
            Some(Self {
                joined,
                failure,
                survived: survived(report, joined, failure),
                other_processes: 0,
                names,
                usages: usages.clone(),
                idle_devices: &report.idle_devices,
            })
        });
        let mut all: Vec<Self> = last_failures.collect();
        let other_processes =
            all.windows(2).filter(|pair| pair[0].joined.process.id != pair[1].joined.process.id).count();
        all.sort_by(|a, b| a.survived.cmp(&b.survived).then(a.failure.at_s.total_cmp(&b.failure.at_s)));
        all.into_iter().next().map(|first| Self { other_processes, ..first })
    }

    /// One process's last failure on one device, to be told in full whether or not the process has gone on.
    pub fn last_on(report: &'a Report, joined: JoinedUsage<'a>) -> Option<Self> {
        let (failure, usages) = (last_failure(&joined.usage.failures)?, report.usages().into());
        let (names, idle_devices) = (Names::of(report), report.idle_devices.as_slice());
        Some(Self { joined, failure, survived: false, other_processes: 0, names, usages, idle_devices })
    }

    pub fn headline(&self) -> String {
        let Failure { requested_bytes, tid, thread_name, at_s, .. } = self.failure;
        let thread = match (thread_name.as_deref().filter(|name| !name.is_empty()), tid) {
            (Some(name), Some(tid)) => format!("thread {name} ({tid})"),
            (Some(name), None) => format!("thread {name}"),
            (None, Some(tid)) => format!("thread {tid}"),
            (None, None) => "the program".to_owned(),
        };
        let process = self.joined.process;
        // A loop with no optimizer is in its first step for ever.
        let counts_steps = process.steps.is_some() || (self.failure.phase.is_some() && self.failure.growth.is_empty());
        let named = self.names.several_processes || process.rank.is_some();
        format!(
            "Out of memory{} on {} after {}: {thread}{} asked for {}{}{}",
            if self.survived { ", which the program survived," } else { "" },
            self.names.device_of(self.joined),
            wording::duration(*at_s),
            if named { format!(" of {}", self.names.process(process)) } else { String::new() },
            Size(*requested_bytes).to_string()
                + &self.requested_tensor().map(|it| format!(" ({it})")).unwrap_or_default(),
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

    pub(super) fn requested_tensor(&self) -> Option<String> {
        let (shape, dtype) = self.failure.shape.clone().zip(self.failure.dtype.clone())?;
        Some(Largest { bytes: self.failure.requested_bytes, shape, dtype }.to_string())
    }

    /// What was in use at that instant, largest first. Empty if the layer has no categories.
    pub fn categories(&self) -> Vec<(&str, u64)> {
        let mut all: Vec<_> = self.failure.categories.iter().map(|(name, bytes)| (name.name(), *bytes)).collect();
        all.sort_by_key(|(_, bytes)| std::cmp::Reverse(*bytes));
        all.retain(|(_, bytes)| *bytes > self.failure.live_bytes / 100);
        if matches!(all[..], [("other", _)]) { Vec::new() } else { all }
    }

    /// Who had the card's memory at that instant, as far as is known.
    pub fn state(&self) -> Vec<(String, u64)> {
        let failure = self.failure;
        let framework = failure.layer.is_pool().then(|| failure.layer.owner());
        let owner = framework.unwrap_or("this process");
        let some = |bytes: Option<u64>| bytes.filter(|bytes| *bytes > 0);
        let terms = [
            (format!("in use by {owner}"), Some(failure.live_bytes)),
            (format!("cached by {owner}"), some(failure.cached_bytes)),
            ("other libraries".to_owned(), some(failure.other_libraries_bytes)),
            ("other processes".to_owned(), some(failure.others_bytes())),
            ("the host".to_owned(), some(failure.host_bytes)),
            ("context etc.".to_owned(), some(self.rest_bytes())),
            ("free on the card".to_owned(), failure.device_free_bytes),
        ];
        terms.into_iter().filter_map(|(name, bytes)| Some((name, bytes?))).collect()
    }

    /// What was neither free nor known to be anyone's: the context, and the like.
    pub(super) fn rest_bytes(&self) -> Option<u64> {
        let used_bytes = self.joined.capacity_bytes()?.checked_sub(self.failure.device_free_bytes?)?;
        let known = [Some(self.failure.process_bytes()), self.failure.others_bytes(), self.failure.host_bytes];
        known.into_iter().flatten().try_fold(used_bytes, u64::checked_sub)
    }
}

fn phase_name(phase: &Open<Phase>) -> String {
    if *phase == Phase::Optimizer { "optimizer's update".to_owned() } else { format!("{phase} pass") }
}

/// The driver's failure says less than a framework's, which is told instead unless the framework has got past it.
fn last_failure(failures: &[Failure]) -> Option<&Failure> {
    let mut unrecovered = failures.iter().rev().filter(|failure| !failure.recovered);
    let last = unrecovered.clone().next()?;
    let of_framework = unrecovered.find(|failure| failure.layer != Layer::DRIVER);
    of_framework.filter(|failure| failure.later_allocs.unwrap_or(0) == 0).or(Some(last))
}
