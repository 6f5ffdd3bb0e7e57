//! What PyTorch's hooks remember between calls.

use core::cell::Cell;

use gpualloc_account::{Saver, Tracker};
use gpualloc_stats::layout::Id;
use gpualloc_stats::write::{Guard, Lock};

use super::modules::Modules;
use super::stacks::{StackFacts, Stacks};
use crate::arch::per_thread;
use crate::process::{PerProcess, settings};
use crate::stack::python::{self, Frames};

/// What all threads share. Its lock is taken before any of the account's, never after.
#[derive(Default)]
pub struct Shared {
    pub stacks: Stacks,
    pub modules: Modules,
}

static SHARED: PerProcess<Lock<Shared>> = PerProcess::new();

pub fn shared(tracker: &Tracker) -> Option<Guard<'static, Shared>> {
    SHARED.of(tracker).map(Lock::lock)
}

pub fn wants_categories() -> bool {
    settings::get().is_some_and(|settings| settings.categories)
}

/// Where in the program something happened.
#[derive(Clone, Copy, Default)]
pub struct Origin {
    pub stack: Id,
    pub module_id: Id,
    pub in_eval: bool,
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

/// The call of an outermost module that a thread is in. It is all zeros outside one.
#[derive(Clone, Copy, Default)]
pub struct ForwardPass {
    pub module: usize,
    /// Hashes of the stack of the module's caller, and of the stack of the call's first allocation.
    pub caller_key: u64,
    pub first_key: u64,
    /// The module is in `eval()`. That is known once the pass's first operator has returned.
    pub in_eval: bool,
}

pub struct Thread {
    pub has_sought_python: Cell<bool>,
    /// An exception has ended the profiler's last range.
    pub range_failed: Cell<bool>,
    pub node: Cell<Node>,
    /// The running operator has made a node, so it is part of a forward pass even outside any module.
    pub made_node: Cell<bool>,
    pub last_node: Cell<Saver>,
    /// The last node was made where saved tensors are dropped.
    pub in_checkpoint: Cell<bool>,
    /// Where the call that sets a gradient lies on the stack, and the parameter. Each is 0 until it is known.
    pub accumulating: Cell<(usize, usize)>,
    pub pass: Cell<ForwardPass>,
    /// What is to be done when the running operator returns to Python, as the bits below.
    pub due: Cell<u16>,
    /// Blocks that were made before their module was known.
    pub without_module: [Cell<u64>; 4],
}

/// A forward pass has begun, or a module that is not known is in use.
pub const MODEL_DUE: u16 = 1;
pub const PASS_START_DUE: u16 = 2;
pub const PASS_END_DUE: u16 = 4;
/// A block has been made, so the operator's result can be used to check PyTorch's layout against the ledger.
pub const CHECK_DUE: u16 = 8;
/// The operator has made a block. It then cannot be one that only hands on a tensor of an optimizer's saved state, so
/// that check is skipped.
pub const MADE_BLOCK: u16 = 16;

/// Each is a moment at which a search for keepers may be due.
pub const BACKWARD_DUE: u16 = 32;
pub const PILE_DUE: u16 = 64;
pub const EVALUATION_DUE: u16 = 128;

/// The operator has been refused a workspace.
pub const WORKSPACE_DUE: u16 = 256;

per_thread! {
    fn torch_thread() -> Thread;
}

#[inline(always)]
pub fn thread() -> &'static Thread {
    torch_thread()
}

impl Thread {
    pub fn make_due(&self, bits: u16) {
        self.due.set(self.due.get() | bits);
    }

    /// An exception can leave a node behind. It is real only while its call is further up the stack, and for a backward
    /// pass that Python has called here, while the frames still show that.
    pub fn running_node(&self, call: usize, facts: Option<&StackFacts>) -> Option<Node> {
        let node = self.node.get();
        (node.call > call && (!node.under_python || facts.is_some_and(|facts| facts.in_backward))).then_some(node)
    }
}

impl Shared {
    /// The innermost module that is known.
    pub fn innermost_known_module(&self, frames: &Frames, facts: &StackFacts) -> Option<Id> {
        let mut depths = facts.module_frames;
        while depths != 0 {
            // SAFETY: such a frame's first parameter is its module.
            let module = unsafe { frames.parameter(depths.trailing_zeros() as usize, 0) };
            if let Some(module_id) = module.and_then(|module| self.modules.module_id_of(module)) {
                return Some(module_id);
            }
            depths &= depths - 1;
        }
        None
    }
}

/// The thread's Python stack and what it belongs to.
pub struct Context {
    /// None if the thread has no Python frames.
    pub facts: Option<StackFacts>,
    pub node: Option<Node>,
    /// The innermost module among the frames.
    pub module_id: Option<Id>,
}

impl Context {
    /// `call` is the address of the hook's call. A forward pass that is computed again within a backward pass goes on
    /// with the stack of the first one, since the autograd thread has none of the program's frames.
    #[inline(always)]
    pub fn read(tracker: &Tracker, frames: &mut Frames, call: usize) -> Option<Self> {
        let Some(fingerprint) = frames.read() else {
            return Some(Self { facts: None, node: thread().running_node(call, None), module_id: None });
        };
        let outer = thread().running_node(call, None).map_or(Id::NONE, |node| node.origin.stack);
        let mut shared = shared(tracker)?;
        // Python may have begun to shut down, and freed these frames, while this thread waited for the lock.
        if python::is_ending() {
            return Some(Self { facts: None, node: None, module_id: None });
        }
        let key = fingerprint ^ outer.0;
        let facts = shared.stacks.known(key).unwrap_or_else(|| {
            // Code that has not run before may add a buffer to a module, so the models are read again.
            shared.modules.suspect_change();
            shared.stacks.add(tracker, key, outer)
        });
        // Without categories no module ever becomes known, so each of the frames would be looked up in vain.
        let module_id = wants_categories().then(|| shared.innermost_known_module(frames, &facts)).flatten();
        Some(Self { facts: Some(facts), node: thread().running_node(call, Some(&facts)), module_id })
    }
}
