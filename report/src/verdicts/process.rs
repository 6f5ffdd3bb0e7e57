//! The verdicts that one process's own measurements decide.

use std::mem::take;

use super::earlier_failure::left_by_attempts;
use super::growth::{Lines, Measured, add_keepers, is_of_running_call};
use super::waste;
use crate::format::{Layer, LayerHistory, Occasion, Process, Search, Usage};

/// Gives it its growth, and each of its failures what had grown or been left before. A process without the
/// measurements, as in an older report, keeps the verdicts that it has.
pub fn judge_process(process: &mut Process) {
    let Process { started_s, sites, histories, .. } = &*process;
    if let Some(lines) = all_layers(&Measured { started_s: *started_s, sites, histories, counts_passes: false }) {
        process.growth_verdict = Some(lines.verdict().into());
        (process.growth, process.possible_growth) = (lines.growing, lines.unsure);
    }
    for usage in &mut process.devices {
        judge_usage(usage, process.started_s);
        judge_keepers(usage, process.steps.unwrap_or(0));
    }
}

fn judge_keepers(usage: &mut Usage, steps: u64) {
    for failure in &mut usage.failures {
        if let Some(search) = &failure.search {
            failure.waste = waste::of_search(search, &usage.sites, search.steps);
            add_keepers(failure.growth.iter_mut().chain(&mut failure.possible_growth), search, &usage.sites);
        }
    }
    if !usage.searches.is_empty() {
        usage.waste = waste::of_run(&usage.searches, &usage.sites, steps);
    }
    // A search within a step finds that step's own tensors at the growing lines too, so one between steps is better.
    let is_within_step =
        |search: &Search| search.occasion == Occasion::Backward || search.occasion == Occasion::Evaluation;
    let mut all: Vec<&Search> =
        usage.searches.iter().chain(usage.failures.iter().flat_map(|one| &one.search)).collect();
    all.sort_by(|a, b| is_within_step(b).cmp(&is_within_step(a)).then(a.at_s.total_cmp(&b.at_s)));
    for search in all {
        add_keepers(usage.growth.iter_mut().chain(&mut usage.possible_growth), search, &usage.sites);
    }
    for failure in usage.failures.iter_mut().filter(|failure| failure.search.is_some()) {
        for lines in [&mut failure.growth, &mut failure.possible_growth, &mut usage.growth, &mut usage.possible_growth]
        {
            lines.retain(|line| !is_of_running_call(line, &failure.stack));
        }
        let lines = Lines { growing: take(&mut usage.growth), unsure: take(&mut usage.possible_growth) };
        usage.growth_verdict = Some(lines.verdict().into());
        (usage.growth, usage.possible_growth) = (lines.growing, lines.unsure);
    }
}

fn judge_usage(usage: &mut Usage, started_s: f64) {
    let mut of_torch = usage.categories_of(&Layer::TORCH).peekable();
    let counts_passes = of_torch.peek().is_some() && of_torch.all(|category| category.exact);
    drop(of_torch);
    let measured = Measured { started_s, sites: &usage.sites, histories: &usage.histories, counts_passes };
    for index in 0..usage.failures.len() {
        let (earlier, [failure, ..]) = usage.failures.split_at_mut(index) else { break };
        let history = usage.histories.iter().find(|history| history.layer == failure.layer);
        if let (Some(history), Some(progress)) = (history, failure.progress) {
            let mut lines = measured.growth(history, Some(progress));
            [&mut lines.growing, &mut lines.unsure].into_iter().for_each(|list| list.retain(|line| !line.released));
            (failure.growth, failure.possible_growth) = (lines.growing, lines.unsure);
            failure.earlier_failure = left_by_attempts(failure, earlier, &usage.sites);
        }
    }
    // A program that has died of a failure is judged as of that failure.
    let of_layer = |history: &LayerHistory| {
        let mut failures = usage.failures.iter().filter(|one| one.layer == history.layer);
        measured.growth(history, failures.find_map(|one| one.progress.filter(|at| at.allocs == history.now.allocs)))
    };
    if let Some(lines) = usage.histories.iter().map(of_layer).reduce(Lines::extend).map(Lines::largest_first) {
        usage.growth_verdict = Some(lines.verdict().into());
        (usage.growth, usage.possible_growth) = (lines.growing, lines.unsure);
    }
}

fn all_layers(measured: &Measured) -> Option<Lines> {
    measured.histories.iter().map(|history| measured.growth(history, None)).reduce(Lines::extend)
}
