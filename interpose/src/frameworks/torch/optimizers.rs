//! Optimizers: when one has stepped, and which blocks are its state.
//!
//! PyTorch wraps the `step` of every subclass of `Optimizer` in a range for its profiler, running or not.

use gpualloc_account::map::{Map, mix};
use gpualloc_account::{Key, ModuleUpdate, Tracker};
use gpualloc_model::Category;
use gpualloc_stats::layout::{Id, MAX_FRAMES};
use gpualloc_stats::write::Lock;

use super::keepers;
use super::stacks::Role;
use super::state::{self, ForwardPass, thread};
use super::tensors::{self, Layout};
use crate::call::Call;
use crate::frameworks::steps::{self, Update};
use crate::process::{self, PerProcess};
use crate::stack::python::{self, Gil, Object, Weak};

/// How many objects are searched for tensors in the state of one parameter. L-BFGS keeps long lists there.
const MOST_IN_STATE: usize = 4096;

/// In a row, since a new block could be exactly as large as one that has gone.
const MOST_SKIPS: u32 = 64;

/// Those that have stepped, by address.
static KNOWN: PerProcess<Lock<Map<Known>>> = PerProcess::new();

#[derive(Clone, Copy)]
struct Known {
    weak: Weak,
    /// The fingerprint of the categories at the last census, if that found nothing new. A block that needs a label
    /// would change it, so while it stays, the census is skipped.
    settled_at: Option<u64>,
    skips: u32,
}

/// `RecordFunction::end(this)`. It is called from the range's `__exit__` without the GIL, and again with the GIL as the
/// function that opened the range drops it.
pub fn end_of_range(_: &Call) {
    /// Modes such as `torch.set_default_device` put their frames between the two.
    const FRAMES_TO_EXIT: usize = 8;
    let (mut depth, mut is_wrapper, mut failed) = (0, false, None);
    python::walk(FRAMES_TO_EXIT, |frame| {
        is_wrapper |= depth == 0 && frame.name() == b"wrapper";
        if failed.is_none() && !is_wrapper && frame.name() == b"__exit__" {
            failed = Some(frame.parameter(1).is_some_and(|exception| !exception.is_none()));
        }
        depth += 1;
    });
    if let Some(failed) = failed {
        thread().range_failed.set(failed);
    }
    if is_wrapper {
        process::observe(end_of_step);
    }
}

#[inline(never)]
fn end_of_step(tracker: &Tracker) -> Option<()> {
    let gil = Gil::if_held()?;
    let (mut arguments, mut depth, mut is_nested) = (None, 0, false);
    python::walk(MAX_FRAMES, |frame| {
        if frame.name() == b"wrapper" && Role::of(frame) == Role::StepsOptimizer {
            // One optimizer can wrap another, or call the `step` of its base class.
            if depth == 0 { arguments = frame.parameter(0) } else { is_nested = true }
        }
        depth += 1;
    });
    let optimizer = gil.first_item(arguments?)?;
    thread().pass.set(ForwardPass::default());
    if let Some(layout) = tensors::layout(tracker) {
        state::shared(tracker)?.modules.walk_changing(tracker, &gil, layout);
        label_unless_settled(tracker, &gil, layout, optimizer);
    }
    if is_nested || thread().range_failed.take() {
        return Some(());
    }
    let update = Update {
        optimizer: optimizer.address() as u64,
        parameters: parameters_key(&gil, optimizer).unwrap_or(0),
        backward_passes: tracker.process.backward_passes(),
        replaces_another: replaces_another(tracker, &gil, optimizer)?,
    };
    let before = tracker.process.steps_ended();
    steps::ended_by_optimizer(tracker, &update)?;
    (tracker.process.steps_ended() > before).then(|| keepers::step_ended(tracker))?
}

/// Tells apart the shards that an optimizer is given in turn. One parameter of each group is enough for that.
fn parameters_key(gil: &Gil, optimizer: Object) -> Option<u64> {
    let ([groups], mut key) = (gil.attributes(optimizer, ["param_groups"]), 0);
    gil.contents(groups?, &mut |group| {
        if let [Some(list)] = gil.entries(Some(group), ["params"]) {
            gil.contents(list, &mut |parameter| {
                key = mix(key, parameter.address() as u64);
                false
            });
        }
        true
    });
    Some(key)
}

fn replaces_another(tracker: &Tracker, gil: &Gil, optimizer: Object) -> Option<bool> {
    let (mut known, address) = (KNOWN.of(tracker)?.lock(), optimizer.address() as u64);
    if known.get(address).is_some_and(|known| known.weak.points_to_something()) {
        return Some(false);
    }
    let before = known.len();
    // SAFETY: the map has the only copy.
    known.retain(|_, known| unsafe { gil.keep_if_alive(known.weak) });
    let any_gone = known.len() < before;
    known.replace(address, Known { weak: gil.weak(optimizer)?, settled_at: None, skips: 0 }).map(|_| any_gone)
}

fn label_unless_settled(tracker: &Tracker, gil: &Gil, layout: &Layout, optimizer: Object) -> Option<()> {
    let mut all = KNOWN.of(tracker)?.lock();
    let Some(known) = all.get_mut(optimizer.address() as u64).filter(|known| known.weak.points_to_something()) else {
        return label(tracker, gil, layout, optimizer);
    };
    let before = tracker.categories_fingerprint();
    if known.settled_at == Some(before) && known.skips < MOST_SKIPS {
        known.skips += 1;
    } else {
        label(tracker, gil, layout, optimizer);
        (known.settled_at, known.skips) = ((tracker.categories_fingerprint() == before).then_some(before), 0);
    }
    Some(())
}

fn label(tracker: &Tracker, gil: &Gil, layout: &Layout, optimizer: Object) -> Option<()> {
    let [state, groups] = gil.attributes(optimizer, ["state", "param_groups"]);
    // A sharded gradient is set by hand, and a tensor can be trained without being any module's.
    let mut label_parameter = |object| {
        let Some(tensor) = layout.tensor_of(tracker, object) else { return true };
        let mut module_id = Id::NONE;
        layout.blocks(tracker, gil, tensor, &mut |block| module_id = as_parameter(tracker, block).unwrap_or(module_id));
        let mut label = |block| _ = tracker.relabel(block, Category::Gradients, ModuleUpdate::Offered(module_id));
        layout.blocks(tracker, gil, layout.grad(tensor), &mut label);
        true
    };
    gil.contents(groups?, &mut |group| {
        gil.entries(Some(group), ["params"])
            .into_iter()
            .flatten()
            .for_each(|list| gil.contents(list, &mut label_parameter));
        true
    });
    for (parameter, kept) in gil.items(state?) {
        let mut module_id = Id::NONE;
        layout.blocks_within(tracker, gil, parameter, 0, &mut |block| {
            module_id = as_parameter(tracker, block).unwrap_or(module_id)
        });
        let mut label = |block| _ = tracker.relabel(block, Category::Optimizer, ModuleUpdate::Offered(module_id));
        layout.blocks_within(tracker, gil, kept, MOST_IN_STATE, &mut label);
    }
    Some(())
}

/// Labels the block as a parameter, and gives its module.
fn as_parameter(tracker: &Tracker, key: Key) -> Option<Id> {
    tracker.relabel(key, Category::Parameters, ModuleUpdate::Same);
    tracker.module_id_of(tracker.find(key)?)
}
