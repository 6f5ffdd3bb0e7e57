//! Reads the program's own objects, to learn which blocks are parameters, buffers and inputs.
//!
//! That needs the GIL, which an operator gives up while it allocates. So an allocation only notes what is due, and the
//! work is done when the operator hands its result to Python.

use gpualloc_account::{Part, Tracker};
use gpualloc_model::Category;
use gpualloc_stats::layout::MAX_FRAMES;

use super::state::{
    self, CHECK_DUE, Context, MADE_BLOCK, MODEL_DUE, PASS_END_DUE, PASS_START_DUE, thread, wants_categories,
};
use super::tensors::{self, Layout, Tensor};
use super::{autograd, stacks};
use crate::call::Call;
use crate::process;
use crate::stack::python::{self, Frames, Gil, Object};

/// How many objects are searched for tensors in a call's arguments.
const MOST_IN_ARGUMENTS: usize = 512;

/// `THPVariable_Wrap(tensor)`.
pub fn wrap(call: &Call) {
    thread().made_node.set(false);
    autograd::before_python(call);
    match thread().due.replace(0) {
        0 => loaded_state(call),
        MADE_BLOCK => {}
        due => drop(process::observe(|tracker| after_allocation(tracker, call, due & !MADE_BLOCK))),
    }
}

#[inline(never)]
fn after_allocation(tracker: &Tracker, call: &Call, due: u8) -> Option<()> {
    let check = || (due & CHECK_DUE != 0).then(|| tensors::check(tracker, call.argument::<u64>(0) as usize))?;
    let Some(layout) = tensors::layout(tracker).or_else(check) else {
        thread().make_due(due & !CHECK_DUE);
        return None;
    };
    let gil = (due != CHECK_DUE).then(Gil::if_held)??;
    if due & PASS_END_DUE != 0 {
        state::shared(tracker)?.modules.walk_changing(tracker, &gil, layout);
    }
    if due & MODEL_DUE != 0 {
        model_and_inputs(tracker, &gil, layout, call, due & PASS_START_DUE != 0)?;
    }
    Some(())
}

fn model_and_inputs(tracker: &Tracker, gil: &Gil, layout: &Layout, call: &Call, starts_pass: bool) -> Option<()> {
    let mut frames = Frames::new();
    let Context { meaning, node, part } = Context::read(tracker, &mut frames, call.address())?;
    let (meaning, mut shared) = (meaning?, state::shared(tracker)?);
    // SAFETY: such a frame's first parameter is its module.
    let outermost = unsafe { frames.parameter(meaning.module_frames.checked_ilog2()? as usize, 0) }?;
    let is_known = shared.modules.part_of(outermost).is_some();
    if let Some(around) = (!is_known).then(|| outermost_self(gil)).flatten() {
        shared.modules.suspect_change();
        shared.modules.walk(tracker, gil, layout, around);
    }
    if is_known || shared.modules.part_of(outermost).is_none() {
        shared.modules.walk(tracker, gil, layout, outermost);
    }
    if starts_pass && shared.modules.note_call(outermost) {
        tracker.begin_pass();
    }

    let part = part.or_else(|| shared.part_at(&frames, &meaning));
    for address in thread().unplaced.iter().map(|slot| slot.replace(0)).filter(|&address| address != 0) {
        part.and_then(|part| tracker.offer_part(tensors::key(address as usize), part));
    }
    let (depth, parameters) = meaning.outermost_call.filter(|_| node.is_none())?;
    // What a loss module is given, or the cache of a decoder, was made by the model and is no input.
    let mut label = |key| {
        if tracker.find(key).is_some_and(|block| !block.in_phase()) {
            tracker.relabel(key, Category::Inputs, Part::Same);
        }
    };
    // SAFETY: that function has so many.
    for arguments in (1..parameters.into()).filter_map(|index| unsafe { frames.parameter(depth.into(), index) }) {
        layout.blocks_within(tracker, gil, arguments, MOST_IN_ARGUMENTS, &mut label);
    }
    Some(())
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
        tracker
            .relabel(block, Category::Parameters, Part::Same)
            .then(|| state::shared(tracker))??
            .modules
            .suspect_change();
        Some(())
    });
}

/// When an optimizer loads a state that is on the device already, it allocates nothing.
#[inline]
fn loaded_state(call: &Call) {
    let mut is_loading = false;
    python::walk(1, |frame| is_loading = frame.name() == b"_process_value_according_to_param_policy");
    if is_loading && wants_categories() {
        process::observe(|tracker| {
            // SAFETY: the function is about to read the tensor.
            let block = tensors::layout(tracker)?.block(unsafe { call.pointee(0) }?)?;
            Some(tracker.relabel(block, Category::Optimizer, Part::Same))
        });
    }
}
