//! Gives a new block its site, phase, module and first category.

use gpualloc_account::map::mix;
use gpualloc_account::{Booking, Caller, Description, Names, Shape, Tracker, Wanted};
use gpualloc_model::{Category, Phase};
use gpualloc_stats::layout::{Id, Label};

use super::requests::{self, Purpose};
use super::stacks::StackFacts;
use super::state::{
    BACKWARD_DUE, CHECK_DUE, Context, EVALUATION_DUE, ForwardPass, MADE_BLOCK, MODEL_DUE, Node, PASS_END_DUE,
    PASS_START_DUE, PILE_DUE, thread, wants_categories,
};
use super::{autograd, tensors, workspaces};
use crate::call::Call;
use crate::stack::python::{self, Frames};

/// Who has asked for a block.
pub struct Requester<'a> {
    source: Source<'a>,
    has_shape: bool,
}

enum Source<'a> {
    Python(Id),
    Backward(Node),
    /// A thread with neither, or a run without stacks.
    Native(&'a Call),
}

impl Caller for Requester<'_> {
    #[inline(always)]
    fn fingerprint(&self, wanted: Wanted) -> Option<u64> {
        match self.source {
            Source::Python(stack) => Some(mix(0, stack.0)),
            Source::Backward(node) => Some(mix(mix(1, node.origin.stack.0), node.class_name as u64)),
            Source::Native(call) => call.fingerprint(wanted),
        }
    }

    fn describe(&self, names: &Names, wanted: Wanted) -> Description {
        let stack = match self.source {
            Source::Native(call) => return call.describe(names, wanted),
            _ if !wanted.frames => None,
            Source::Python(stack) => Some(stack),
            Source::Backward(node) => autograd::stack_of(&node, names),
        };
        Description { library: Id::NONE, stack: stack.unwrap_or(Id::NONE) }
    }

    fn shape(&self) -> Option<Shape> {
        self.has_shape.then(requests::shape)?
    }
}

/// `address` is the block's, or 0 if the request has failed.
#[inline(always)]
pub fn examine<'a>(
    tracker: &Tracker,
    call: &'a Call,
    address: u64,
    booking: Booking,
) -> Option<(Requester<'a>, Booking)> {
    let purpose = requests::take();
    let has_shape = purpose == Purpose::Tensor && tracker.process.stacks;
    if !tracker.process.stacks {
        return Some((Requester { source: Source::Native(call), has_shape }, booking));
    }
    if !python::is_present() && !thread().has_sought_python.replace(true) {
        python::detect(tracker.process.stats);
    }
    let mut frames = Frames::new();
    let Context { facts, node, module_id } = Context::read(tracker, &mut frames, call.address())?;
    // A forward pass that is computed again has its own lines and modules.
    let own_frames = facts.filter(|facts| node.is_none() || facts.module_frames != 0);
    let source = match (own_frames, node) {
        (Some(facts), _) => Source::Python(facts.stack),
        (None, Some(node)) => Source::Backward(node),
        (None, None) => Source::Native(call),
    };
    let facts = facts.unwrap_or_default();
    let phase = match facts.phase {
        _ if node.is_some() && facts.phase != Some(Phase::Optimizer) => Some(Phase::Backward),
        None if thread().made_node.get() => Some(Phase::Forward),
        phase => phase,
    };
    let mut booking = Booking { phase, ..booking };
    if wants_categories() {
        let guess = guess(tracker, call, &frames, &facts, purpose);
        let category = guess.unwrap_or(if phase.is_some() { Category::Temporaries } else { Category::Other });
        let charged_to = module_id.or(node.map(|node| node.origin.module_id)).unwrap_or(Id::NONE);
        (booking.label, booking.guessed) = (Label::new(charged_to, Some(category)), guess.is_some());
        note_due(tracker, &frames, &facts, module_id, address, node.is_some());
    }
    Some((Requester { source, has_shape }, booking))
}

/// What the block is, going by the frames alone.
#[inline(always)]
fn guess(tracker: &Tracker, call: &Call, frames: &Frames, facts: &StackFacts, purpose: Purpose) -> Option<Category> {
    if purpose == Purpose::Unknown && workspaces::is_workspace(tracker, call) == Some(true) {
        return Some(Category::Workspace);
    }
    if let Some(depth) = facts.conversion {
        // SAFETY: that function has a parameter.
        let is_parameter = unsafe { frames.parameter(depth.into(), 0) }?.inherits_from(b"Parameter");
        return Some(if is_parameter { Category::Parameters } else { Category::Buffers });
    }
    // FSDP keeps its gathered parameters in tensors whose room it takes and gives back.
    let distributed = if purpose == Purpose::Resize { Category::Parameters } else { Category::Communication };
    facts.guess.or(facts.in_distributed.then_some(distributed))
}

/// Notes what the [census](super::census) should read once this operator returns to Python.
#[inline(always)]
fn note_due(
    tracker: &Tracker,
    frames: &Frames,
    facts: &StackFacts,
    module_id: Option<Id>,
    address: u64,
    in_backward: bool,
) {
    let thread = thread();
    thread.make_due(if tensors::layout(tracker).is_none() { CHECK_DUE } else { MADE_BLOCK });
    if facts.module_frames != 0 && module_id.is_none() {
        thread.make_due(MODEL_DUE);
        thread.without_module.iter().find(|slot| slot.get() == 0).inspect(|slot| slot.set(address));
    }
    if in_backward {
        return;
    }
    if facts.in_backward && tracker.process.backward_passes() == 0 {
        thread.make_due(BACKWARD_DUE);
    } else if facts.phase.is_none()
        && facts.module_frames == 0
        && is_round_number(tracker.thread.attempts().wrapping_add(1))
    {
        thread.make_due(PILE_DUE);
    }
    // SAFETY: such a frame's first parameter is its module.
    let root = facts.outermost_call.and_then(|(depth, _)| unsafe { frames.parameter(depth.into(), 0) });
    // SAFETY: the same.
    let innermost = root.and_then(|_| unsafe { frames.parameter(facts.module_frames.trailing_zeros() as usize, 0) });
    let (here, pass) = (facts.key ^ innermost.map_or(0, |module| module.address() as u64), thread.pass.get());
    let evaluation_due = || if pass.in_eval && thread.last_node.get().in_eval() { EVALUATION_DUE } else { 0 };
    match root.map(|root| root.address()) {
        // With no allocation between two passes, the second shows by having another caller, or by starting as the
        // first did.
        Some(root) if root != pass.module || facts.caller_key != pass.caller_key || here == pass.first_key => {
            thread.make_due(MODEL_DUE | PASS_START_DUE | evaluation_due());
            thread.pass.set(ForwardPass {
                module: root,
                caller_key: facts.caller_key,
                first_key: here,
                in_eval: false,
            });
        }
        None if pass.module != 0 => {
            thread.make_due(PASS_END_DUE | evaluation_due());
            thread.pass.set(ForwardPass::default());
        }
        _ => {}
    }
}

/// Four numbers in each doubling from 8 on, so that a long loop is seldom looked at for a pile.
fn is_round_number(number: u32) -> bool {
    number >= 8 && number.trailing_zeros() + 2 >= number.ilog2()
}
