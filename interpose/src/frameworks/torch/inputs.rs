//! Remembers how large a model's inputs have been, so that a failure can say whether this one was unlike the others.

use gpualloc_account::map::{Map, mix};
use gpualloc_account::{Inputs, Shape, Tracker};
use gpualloc_stats::write::Lock;

use crate::process::PerProcess;
use crate::stack::python::Object;

/// A program can make a new loss module for each step.
const MOST_MODULES: usize = 64;

static SEEN: PerProcess<Lock<Seen>> = PerProcess::new();

#[derive(Default)]
struct Seen {
    by_module: Map<Inputs>,
    /// The pass whose inputs go with a failure, and how many times as large they are as those that fitted.
    told: Option<(u64, f64)>,
}

/// `now` is the largest tensor among the arguments of an outermost module, with its bytes.
pub fn pass_began(tracker: &Tracker, module: Object, now: (Shape, u64)) -> Option<()> {
    let (mut seen, key) = (SEEN.of(tracker)?.lock(), mix(module.address() as u64, (module.class() as u64) << 16));
    if seen.by_module.len() >= MOST_MODULES {
        seen.by_module.retain(|_, inputs| inputs.fitted.is_some());
    }
    let earlier = seen.by_module.get(key).into_iter().flat_map(|earlier| [earlier.fitted, Some(earlier.now)]);
    let inputs =
        Inputs { now, fitted: earlier.flatten().filter(|(_, bytes)| *bytes > 0).max_by_key(|(_, bytes)| *bytes) };
    if seen.by_module.len() < MOST_MODULES || seen.by_module.get(key).is_some() {
        seen.by_module.replace(key, inputs)?;
    }
    // Of the models of one pass, the one whose input has risen most says most.
    let (pass, rise) = (tracker.process.passes(), inputs.fitted.map_or(0.0, |(_, bytes)| now.1 as f64 / bytes as f64));
    if seen.told.is_none_or(|(told_pass, told_rise)| told_pass != pass || rise > told_rise) {
        seen.told = Some((pass, rise));
        tracker.set_inputs(inputs);
    }
    Some(())
}

/// The inputs of the passes that are under way have not fitted.
pub fn failed(tracker: &Tracker) -> Option<()> {
    SEEN.of(tracker)?.lock().by_module.values_mut().for_each(|inputs| inputs.now.1 = 0);
    Some(())
}
