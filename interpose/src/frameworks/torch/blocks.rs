//! Gives a new block its site, phase, module and first category.

use gpualloc_account::map::mix;
use gpualloc_account::{Caller, Description, Names, Place, Shape, Tracker, Wanted};
use gpualloc_model::{Category, Phase};
use gpualloc_stats::layout::{Id, Label};

use super::requests::{self, Purpose};
use super::stacks::Meaning;
use super::state::{
    CHECK_DUE, Context, MADE_BLOCK, MODEL_DUE, Node, PASS_END_DUE, PASS_START_DUE, thread, wants_categories,
};
use super::{autograd, tensors, workspaces};
use crate::call::Call;
use crate::stack::python::{self, Frames};

/// Who has asked for a block.
pub struct Asker<'a> {
    source: Source<'a>,
    has_shape: bool,
}

enum Source<'a> {
    Python(Id),
    Backward(Node),
    /// A thread with neither, or a run without stacks.
    Native(&'a Call),
}

impl Caller for Asker<'_> {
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

    #[inline]
    fn shape(&self) -> Option<Shape> {
        self.has_shape.then(requests::shape)?
    }
}

/// `address` is the block's, or 0 if the request has failed.
#[inline(always)]
pub fn examine<'a>(tracker: &Tracker, call: &'a Call, address: u64, place: Place) -> Option<(Asker<'a>, Place)> {
    let purpose = requests::take();
    let has_shape = purpose == Purpose::Tensor && tracker.process.stacks;
    if !tracker.process.stacks {
        return Some((Asker { source: Source::Native(call), has_shape }, place));
    }
    if !python::is_present() && !thread().has_sought_python.replace(true) {
        python::detect(tracker.process.segment);
    }
    let mut frames = Frames::new();
    let Context { meaning, node, part } = Context::read(tracker, &mut frames, call.address())?;
    // A forward pass that is computed again has its own lines and modules.
    let own_frames = meaning.filter(|meaning| node.is_none() || meaning.module_frames != 0);
    let source = match (own_frames, node) {
        (Some(meaning), _) => Source::Python(meaning.stack),
        (None, Some(node)) => Source::Backward(node),
        (None, None) => Source::Native(call),
    };
    let meaning = meaning.unwrap_or_default();
    let phase = match meaning.phase {
        _ if node.is_some() && meaning.phase != Some(Phase::Optimizer) => Some(Phase::Backward),
        None if thread().made_node.get() => Some(Phase::Forward),
        phase => phase,
    };
    let mut place = Place { phase, ..place };
    if wants_categories() {
        let guess = guess(tracker, call, &frames, &meaning, purpose);
        let category = guess.unwrap_or(if phase.is_some() { Category::Temporaries } else { Category::Other });
        let known_part = part.or(node.map(|node| node.origin.part)).unwrap_or(Id::NONE);
        (place.label, place.guessed) = (Label::new(known_part, Some(category)), guess.is_some());
        note_due(tracker, &frames, &meaning, part, address, node.is_some());
    }
    Some((Asker { source, has_shape }, place))
}

/// What the block is, going by the frames alone.
#[inline(always)]
fn guess(tracker: &Tracker, call: &Call, frames: &Frames, meaning: &Meaning, purpose: Purpose) -> Option<Category> {
    if purpose == Purpose::Unknown && workspaces::is_workspace(tracker, call) == Some(true) {
        return Some(Category::Workspace);
    }
    if let Some(depth) = meaning.conversion {
        // SAFETY: that function has a parameter.
        let is_parameter = unsafe { frames.parameter(depth.into(), 0) }?.inherits_from(b"Parameter");
        return Some(if is_parameter { Category::Parameters } else { Category::Buffers });
    }
    // FSDP keeps its gathered parameters in tensors whose room it takes and gives back.
    let distributed = if purpose == Purpose::Resize { Category::Parameters } else { Category::Communication };
    meaning.guess.or(meaning.in_distributed.then_some(distributed))
}

/// Leaves word for the [census](super::census) of what it should look at.
#[inline(always)]
fn note_due(tracker: &Tracker, frames: &Frames, meaning: &Meaning, part: Option<Id>, address: u64, in_backward: bool) {
    let thread = thread();
    thread.make_due(if tensors::layout(tracker).is_none() { CHECK_DUE } else { MADE_BLOCK });
    if meaning.module_frames != 0 && part.is_none() {
        thread.make_due(MODEL_DUE);
        thread.unplaced.iter().find(|slot| slot.get() == 0).inspect(|slot| slot.set(address));
    }
    if in_backward {
        return;
    }
    // SAFETY: such a frame's first parameter is its module.
    let root = meaning.outermost_call.and_then(|(depth, _)| unsafe { frames.parameter(depth.into(), 0) });
    // SAFETY: the same.
    let innermost = root.and_then(|_| unsafe { frames.parameter(meaning.module_frames.trailing_zeros() as usize, 0) });
    let (here, pass) = (meaning.key ^ innermost.map_or(0, |module| module.address() as u64), thread.pass.get());
    match root.map(|root| root.address()) {
        // With no allocation between two passes, the second shows by starting as the first did.
        Some(root) if root != pass.0 || here == pass.1 => {
            thread.make_due(MODEL_DUE | PASS_START_DUE);
            thread.pass.set((root, here));
        }
        None if pass.0 != 0 => {
            thread.make_due(PASS_END_DUE);
            thread.pass.set((0, 0));
        }
        _ => {}
    }
}
