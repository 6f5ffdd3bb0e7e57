//! What PyTorch's hooks remember between calls.

use core::cell::Cell;

use gpualloc_account::Tracker;
use gpualloc_stats::layout::Id;
use gpualloc_stats::write::{Guard, Lock};

use super::modules::Modules;
use super::stacks::{Meaning, Stacks};
use crate::arch::per_thread;
use crate::process::{PerProcess, settings};
use crate::stack::python::{self, Frames};

/// For the process. Its lock comes before all of the counting's.
#[derive(Default)]
pub struct Shared {
    pub stacks: Stacks,
    pub modules: Modules,
}

static SHARED: PerProcess<Lock<Shared>> = PerProcess::new();

#[inline]
pub fn shared(tracker: &Tracker) -> Option<Guard<'static, Shared>> {
    SHARED.of(tracker).map(Lock::lock)
}

#[inline]
pub fn wants_categories() -> bool {
    settings::get().is_some_and(|settings| settings.categories)
}

/// Where in the program something happened.
#[derive(Clone, Copy, Default)]
pub struct Origin {
    pub stack: Id,
    pub part: Id,
}

/// The autograd node that a thread is running.
#[derive(Clone, Copy, Default)]
pub struct Node {
    /// Where its call lies on the stack, or 0 if there is none.
    pub call: usize,
    /// The address of its C++ class's name.
    pub class_name: usize,
    /// Of the operator that made it.
    pub origin: Origin,
    /// Python has called the backward pass on this very thread.
    pub under_python: bool,
}

pub struct Thread {
    pub has_sought_python: Cell<bool>,
    /// An exception has ended the profiler's last range.
    pub range_failed: Cell<bool>,
    pub node: Cell<Node>,
    /// The running operator has made a node, so it is part of a forward pass even outside any module.
    pub made_node: Cell<bool>,
    /// The last node was made where saved tensors are dropped.
    pub in_checkpoint: Cell<bool>,
    /// Where the call that sets a gradient lies on the stack, and the parameter. Each is 0 until it is known.
    pub accumulating: Cell<(usize, usize)>,
    /// The outermost module of the present forward pass and what stands for its first allocation, or zeros outside one.
    pub pass: Cell<(usize, u64)>,
    /// What is to be done when the running operator returns to Python, as the bits below.
    pub due: Cell<u8>,
    /// Blocks that were made before their module was known.
    pub unplaced: [Cell<u64>; 4],
}

/// A forward pass has begun, or a module that is not known is in use.
pub const MODEL_DUE: u8 = 1;
pub const PASS_START_DUE: u8 = 2;
pub const PASS_END_DUE: u8 = 4;
/// A block has been made, so the result may prove the layout.
pub const CHECK_DUE: u8 = 8;
/// Nothing is due, but the result has not come from an optimizer's saved state.
pub const MADE_BLOCK: u8 = 16;

per_thread! {
    fn torch_thread() -> Thread;
}

#[inline(always)]
pub fn thread() -> &'static Thread {
    torch_thread()
}

impl Thread {
    #[inline]
    pub fn make_due(&self, bits: u8) {
        self.due.set(self.due.get() | bits);
    }

    /// An exception can leave a node behind. It is real only while its call is further up the stack, and for a backward
    /// pass that Python has called here, while the frames still show that.
    #[inline]
    pub fn running_node(&self, call: usize, meaning: Option<&Meaning>) -> Option<Node> {
        let node = self.node.get();
        (node.call > call && (!node.under_python || meaning.is_some_and(|meaning| meaning.in_backward))).then_some(node)
    }
}

impl Shared {
    /// The innermost module that is known.
    #[inline]
    pub fn part_at(&self, frames: &Frames, meaning: &Meaning) -> Option<Id> {
        let mut depths = meaning.module_frames;
        while depths != 0 {
            // SAFETY: such a frame's first parameter is its module.
            let module = unsafe { frames.parameter(depths.trailing_zeros() as usize, 0) };
            if let Some(part) = module.and_then(|module| self.modules.part_of(module)) {
                return Some(part);
            }
            depths &= depths - 1;
        }
        None
    }
}

/// The thread's Python stack and what it belongs to.
pub struct Context {
    /// None if the thread has no Python frames.
    pub meaning: Option<Meaning>,
    pub node: Option<Node>,
    /// The innermost module among the frames.
    pub part: Option<Id>,
}

impl Context {
    /// `call` is the address of the hook's call. A forward pass that is computed again within a backward pass goes on
    /// with the stack of the first one, since the autograd thread has none of the program's frames.
    #[inline(always)]
    pub fn read(tracker: &Tracker, frames: &mut Frames, call: usize) -> Option<Self> {
        let Some(fingerprint) = frames.read() else {
            return Some(Self { meaning: None, node: thread().running_node(call, None), part: None });
        };
        let outer = thread().running_node(call, None).map_or(Id::NONE, |node| node.origin.stack);
        let mut shared = shared(tracker)?;
        // The wait for the lock can be long.
        if python::is_ending() {
            return Some(Self { meaning: None, node: None, part: None });
        }
        let key = fingerprint ^ outer.0;
        let meaning = shared.stacks.known(key).unwrap_or_else(|| {
            // Code that has not run before may make a buffer.
            shared.modules.suspect_change();
            shared.stacks.add(tracker, key, outer)
        });
        let part = shared.part_at(frames, &meaning);
        Some(Self { meaning: Some(meaning), node: thread().running_node(call, Some(&meaning)), part })
    }
}
