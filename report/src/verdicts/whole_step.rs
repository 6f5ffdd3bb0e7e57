//! What is known of the rest of the step in which a request failed. Memory that would have covered that one request
//! may not have been enough for those that were still to come.

use crate::format::{Category, Failure, JoinedUsage, Phase, total};

/// How many times as large the model's input was as the largest that had fitted.
pub fn input_rise(failure: &Failure) -> Option<f64> {
    let (now, fitted) = failure.input.as_ref().zip(failure.fitted_input.as_ref())?;
    Some(now.bytes as f64 / fitted.bytes.max(1) as f64)
}

/// It failed in a model's pass or update, and none like it had ended before.
pub fn is_in_first_step(failure: &Failure) -> bool {
    // A graph is being recorded that has never been run backward, however many calls of modules it has taken.
    let saved_bytes = failure.categories.get(&Category::Activations.into()).copied().unwrap_or(0);
    if saved_bytes > failure.live_bytes / 2
        && failure.progress.is_some_and(|at| at.steps == 0 && at.backward_passes == 0)
    {
        return true;
    }
    let has_repeated =
        |at: crate::format::Progress| at.steps > 0 || (at.passes > 0 && failure.phase == Some(Phase::Forward.into()));
    failure.phase.is_some() && !failure.progress.map_or(failure.step.is_none_or(|step| step > 1), has_repeated)
}

/// The most that the step would have had in use. None in a first step.
pub(super) fn need_bytes(joined: JoinedUsage, failure: &Failure) -> Option<u64> {
    let so_far = failure.live_bytes.saturating_add(failure.requested_bytes);
    if failure.phase.is_none() {
        return Some(so_far);
    }
    if is_in_first_step(failure) {
        return None;
    }
    let of = |categories: &[Category]| {
        total(categories.iter().filter_map(|one| failure.categories.get(&(*one).into()).copied()))
    };
    let counter = joined.usage.layers.get(&failure.layer)?;
    // A later peak says nothing about what came before the failure.
    let peak_bytes = if counter.peak_at_s > Some(failure.at_s) { so_far } else { counter.peak_bytes };
    // An optimizer makes its state at the end of the first step, so that step's passes ran without it.
    let is_from_first_passes = counter.peak_step == Some(1) && counter.peak_phase != Some(Phase::Optimizer.into());
    let peak_bytes = peak_bytes.saturating_add(if is_from_first_passes { of(&[Category::Optimizer]) } else { 0 });
    // All but the model and what trains it follows the size of the input.
    let fixed_bytes = of(&[Category::Parameters, Category::Buffers, Category::Optimizer]).min(peak_bytes);
    let rise = input_rise(failure)
        .filter(|_| counter.peak_step != failure.step || failure.step.is_none())
        .unwrap_or(1.0)
        .max(1.0);
    Some(so_far.max(fixed_bytes.saturating_add(((peak_bytes - fixed_bytes) as f64 * rise) as u64)))
}
