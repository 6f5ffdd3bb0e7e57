//! Reads the program's own objects, to learn which blocks are parameters, buffers and inputs.
//!
//! That needs the GIL, which an operator gives up while it allocates. So an allocation only notes what is due, and the
//! work is done when the operator hands its result to Python.

use gpualloc_account::{ModuleUpdate, Saver, Shape, Tracker};
use gpualloc_model::{Category, Layer};
use gpualloc_stats::layout::MAX_FRAMES;

use super::state::{
    self, BACKWARD_DUE, CHECK_DUE, Context, EVALUATION_DUE, ForwardPass, MADE_BLOCK, MODEL_DUE, PASS_END_DUE,
    PASS_START_DUE, PILE_DUE, thread, wants_categories,
};
use super::tensors::{self, Layout, Tensor};
use super::{autograd, inputs, keepers, stacks};
use crate::call::Call;
use crate::keepers::{Trigger, is_asked};
use crate::process;
use crate::stack::python::{self, Frames, Gil, Object};

/// How many objects are searched for tensors in a call's arguments.
const MOST_IN_ARGUMENTS: usize = 512;
const MOST_CALLS_IN_STEP: u64 = 6;

/// `THPVariable_Wrap(tensor)`.
pub fn wrap(call: &Call) {
    thread().made_node.set(false);
    autograd::before_python(call);
    super::workspaces::settle(true);
    if is_asked(Layer::Torch) {
        process::observe(|tracker| search(tracker, call, Trigger::Request));
    }
    match thread().due.replace(0) {
        0 => loaded_state(call),
        MADE_BLOCK => {}
        due => drop(process::observe(|tracker| after_allocation(tracker, call, due & !MADE_BLOCK))),
    }
}

#[inline(never)]
fn after_allocation(tracker: &Tracker, call: &Call, due: u16) -> Option<()> {
    let check = || (due & CHECK_DUE != 0).then(|| tensors::check(tracker, call.argument::<u64>(0) as usize))?;
    let Some(layout) = tensors::layout(tracker).or_else(check) else {
        thread().make_due(due & !CHECK_DUE);
        return None;
    };
    let gil = Gil::if_held()?;
    if due & PASS_END_DUE != 0 {
        state::shared(tracker)?.modules.walk_changing(tracker, &gil, layout);
    }
    if due & MODEL_DUE != 0 {
        model_and_inputs(tracker, &gil, layout, call, due & PASS_START_DUE != 0);
    }
    let (steps, passes) = (tracker.process.steps_ended(), tracker.process.passes());
    // A step can call its models several times, and the graphs of the earlier calls then have no variable yet.
    let may_be_first_step = || passes < MOST_CALLS_IN_STEP && thread().last_node.get() != Saver::NONE;
    let triggers = [
        (due & EVALUATION_DUE != 0, Trigger::Evaluation),
        (due & BACKWARD_DUE != 0, Trigger::Backward),
        (due & PASS_START_DUE != 0 && steps == 0 && passes > 0 && !may_be_first_step(), Trigger::Pass(passes)),
        (due & PILE_DUE != 0 && steps == 0 && passes == 0, Trigger::Pile(tracker.thread.attempts().into())),
    ];
    triggers.into_iter().filter(|(has_come, _)| *has_come).find_map(|(_, trigger)| search(tracker, call, trigger))
}

fn search(tracker: &Tracker, call: &Call, trigger: Trigger) -> Option<()> {
    // SAFETY: the function is about to read the tensor.
    keepers::search_if_due(tracker, trigger, unsafe { call.pointee(0) })
}

fn model_and_inputs(tracker: &Tracker, gil: &Gil, layout: &Layout, call: &Call, starts_pass: bool) -> Option<()> {
    let mut frames = Frames::new();
    let Context { facts, node, module_id } = Context::read(tracker, &mut frames, call.address())?;
    let (facts, mut shared) = (facts?, state::shared(tracker)?);
    // SAFETY: such a frame's first parameter is its module.
    let outermost = unsafe { frames.parameter(facts.module_frames.checked_ilog2()? as usize, 0) }?;
    let is_known = shared.modules.module_id_of(outermost).is_some();
    if let Some(around) = (!is_known).then(|| outermost_self(gil)).flatten() {
        shared.modules.suspect_change();
        shared.modules.walk(tracker, gil, layout, around);
    }
    if is_known || shared.modules.module_id_of(outermost).is_none() {
        shared.modules.walk(tracker, gil, layout, outermost);
    }
    if starts_pass {
        shared.modules.note_call(tracker, gil, outermost);
        keepers::graphs::AT_PASS.store(thread().last_node.get().0, core::sync::atomic::Ordering::Relaxed);
        keepers::copies::used(tracker, outermost.address() as u64);
        let [training] = gil.attributes(outermost, ["training"]);
        thread().pass.set(ForwardPass { in_eval: training.is_some_and(Object::is_false), ..thread().pass.get() });
    }

    let module_id = module_id.or_else(|| shared.innermost_known_module(&frames, &facts));
    for address in thread().without_module.iter().map(|slot| slot.replace(0)).filter(|&address| address != 0) {
        module_id.and_then(|module_id| tracker.offer_module(tensors::key(address as usize), module_id));
    }
    let (depth, parameters) = facts.outermost_call.filter(|_| node.is_none())?;
    // What a loss module is given, or the cache of a decoder, was made by the model and is no input.
    let mut largest: Option<(Shape, u64)> = None;
    let mut label = |tensor| {
        layout.blocks(tracker, gil, tensor, &mut |key| {
            if tracker.find(key).is_some_and(|block| !block.in_phase()) {
                tracker.relabel(key, Category::Inputs, ModuleUpdate::Same);
                largest = layout.shape(tensor).into_iter().chain(largest).max_by_key(|(_, bytes)| *bytes);
            }
        })
    };
    // SAFETY: that function has so many.
    for arguments in (1..parameters.into()).filter_map(|index| unsafe { frames.parameter(depth.into(), index) }) {
        layout.tensors_within(tracker, gil, arguments, MOST_IN_ARGUMENTS, &mut label);
    }
    inputs::pass_began(tracker, outermost, largest.filter(|_| starts_pass)?)
}

/// The outermost module that has a method on the stack. So paths start at the model even if the program calls a method
/// such as `generate` or `training_step`.
fn outermost_self<'a>(gil: &'a Gil) -> Option<Object<'a>> {
    let mut found = None;
    python::walk(4 * MAX_FRAMES, |frame| {
        let first = frame.parameter(0).and_then(|first| gil.out_of_cell(first));
        found = first.filter(|&first| stacks::is_module(first)).or(found);
    });
    found
}

/// `TensorImpl::set_requires_grad(this, …)`, by which a tensor becomes a `Parameter`, frozen or not.
pub fn set_requires_grad(call: &Call) {
    process::observe(|tracker| {
        let mut makes_parameter = false;
        python::walk(1, |frame| {
            makes_parameter = [&b"__new__"[..], b"__deepcopy__"].contains(&frame.name())
                && frame.name_and_file()[1].ends_with(b"/torch/nn/parameter.py");
        });
        let layout = tensors::layout(tracker).filter(|_| makes_parameter)?;
        // SAFETY: the function is about to change the tensor.
        let block = layout.block(unsafe { Tensor::at(call.argument::<u64>(0) as usize) })?;
        if tracker.relabel(block, Category::Parameters, ModuleUpdate::Same) {
            state::shared(tracker)?.modules.suspect_change();
        }
        Some(())
    });
}

/// An optimizer that loads a state which is on the device already allocates nothing, so its tensors are labelled here.
fn loaded_state(call: &Call) {
    let mut is_loading = false;
    if wants_categories() {
        python::walk(1, |frame| is_loading = frame.name() == b"_process_value_according_to_param_policy");
    }
    if is_loading {
        process::observe(|tracker| {
            // SAFETY: the function is about to read the tensor.
            let block = tensors::layout(tracker)?.block(unsafe { call.pointee(0) }?)?;
            Some(tracker.relabel(block, Category::Optimizer, ModuleUpdate::Same))
        });
    }
}
