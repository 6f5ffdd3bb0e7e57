//! What a Python stack says about the blocks that are made under it. Each stack is looked at once.

use alloc::vec::Vec;

use gpualloc_account::map::{Map, mix};
use gpualloc_account::{Names, Tracker};
use gpualloc_model::{Category, Phase, makes_kv_cache};
use gpualloc_stats::layout::{Id, MAX_FRAMES, Note};

use crate::stack::python::{self, Frame, Object};

/// Later stacks are still looked at, but not recorded.
const MAX_STACKS: usize = 1 << 15;

#[derive(Clone, Copy, Default)]
pub struct StackFacts {
    /// A hash of the frames that also tells apart two operators on one line, which `stack` does not.
    pub key: u64,
    pub stack: Id,
    pub phase: Option<Phase>,
    pub guess: Option<Category>,
    /// As bits by depth, the frames that call a module or move it. Their first parameter is that module.
    pub module_frames: u128,
    /// The depth of the outermost that calls one, and how many parameters it has.
    pub outermost_call: Option<(u8, u8)>,
    /// Stands for the frames outside that call.
    pub caller_key: u64,
    /// The depth of the function that converts a module's tensor, which is its first parameter.
    pub conversion: Option<u8>,
    /// It runs a backward pass, on this thread or by waiting for others.
    pub in_backward: bool,
    /// What is saved for the backward pass here is dropped, to be computed again.
    pub in_checkpoint: bool,
    /// It is within FSDP or DDP, and not within the model.
    pub in_distributed: bool,
}

#[derive(Default)]
pub struct Stacks {
    known: Map<StackFacts>,
    recorded: usize,
}

impl Stacks {
    pub fn known(&self, key: u64) -> Option<StackFacts> {
        self.known.get(key)
    }

    /// For the thread's present stack, which goes on with the stack `outer`.
    #[cold]
    pub fn add(&mut self, tracker: &Tracker, key: u64, outer: Id) -> StackFacts {
        let mut facts = StackFacts { key, ..StackFacts::of_this_thread() };
        self.recorded += 1;
        if self.recorded <= MAX_STACKS {
            facts.stack = record(&tracker.process.names, outer).unwrap_or(Id::NONE);
        } else {
            tracker.process.stats.note(Note::TooManySites, None);
        }
        if self.known.len() < 2 * MAX_STACKS {
            self.known.replace(key, facts);
        }
        facts
    }
}

fn record(names: &Names, outer: Id) -> Option<Id> {
    let mut frames = Vec::new();
    frames.try_reserve_exact(MAX_FRAMES).ok()?;
    python::describe(names, |frame| frames.push(frame));
    names.stack(&frames, outer)
}

/// What a frame of PyTorch's own, or of a library that it serves, is doing.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    CallsModule,
    MovesModule,
    RunsBackward,
    StepsOptimizer,
    MakesOptimizerState,
    MakesKvCache,
    Checkpoints,
    Distributes,
    /// It only passes a call on.
    Plumbing,
    Other,
}

pub fn is_module(object: Object) -> bool {
    object.inherits_from(b"Module")
}

impl Role {
    pub fn of(frame: &Frame) -> Self {
        let [name, file] = frame.name_and_file();
        // A program can also call it directly.
        if name == b"forward" && frame.parameter(0).is_some_and(is_module) {
            return Self::CallsModule;
        }
        if makes_kv_cache(&name, &file) {
            return Self::MakesKvCache;
        }
        let Some(start) = file.windows(7).rposition(|part| part == b"/torch/") else { return Self::Other };
        let file = file.get(start + 7..).unwrap_or_default();
        let is_under = |folders: &[&[u8]]| folders.iter().any(|folder| file.starts_with(folder));
        match (&name[..], file) {
            (b"_wrapped_call_impl", b"nn/modules/module.py") if frame.parameters() == 3 => Self::CallsModule,
            (b"_apply", b"nn/modules/module.py") if frame.parameters() > 0 => Self::MovesModule,
            (b"_engine_run_backward", _) | (b"backward" | b"grad", b"autograd/__init__.py") => Self::RunsBackward,
            (b"wrapper", b"optim/optimizer.py") if frame.parameters() == 2 => Self::StepsOptimizer,
            (b"_init_group" | b"__init__" | b"load_state_dict", _) if is_under(&[b"optim/"]) => {
                Self::MakesOptimizerState
            }
            (b"checkpoint", b"utils/checkpoint.py") => Self::Checkpoints,
            _ if is_under(&DISTRIBUTED) => Self::Distributes,
            _ if is_under(&[b"utils/", b"autograd/", b"_compile.py", b"_dynamo/"]) => Self::Plumbing,
            _ => Self::Other,
        }
    }
}

const DISTRIBUTED: [&[u8]; 4] = [
    b"nn/parallel/distributed.py",
    b"distributed/fsdp/",
    b"distributed/_composable/fsdp/",
    b"distributed/algorithms/ddp_comm_hooks/",
];

impl StackFacts {
    fn of_this_thread() -> Self {
        let (mut facts, mut depth) = (Self::default(), 0u8);
        // Of the frames further in: whether any did real work, and whether the last had a parameter.
        let (mut has_work, mut inner_has_parameter) = (false, false);
        python::walk(MAX_FRAMES, |frame| {
            let role = Role::of(frame);
            // Only frames inside the innermost module or phase say what a block is for.
            let is_innermost = facts.module_frames == 0 && facts.phase.is_none();
            match role {
                Role::CallsModule => facts.outermost_call = Some((depth, frame.parameters().min(255) as u8)),
                Role::MovesModule if is_innermost && inner_has_parameter => facts.conversion = Some(depth - 1),
                Role::RunsBackward => facts.in_backward = true,
                Role::MakesOptimizerState if is_innermost => facts.guess = Some(Category::Optimizer),
                Role::MakesKvCache if is_innermost => facts.guess = Some(Category::KvCache),
                Role::Checkpoints => facts.in_checkpoint |= has_work && !facts.in_backward,
                Role::Distributes => facts.in_distributed |= is_innermost,
                _ => {}
            }
            facts.phase = facts.phase.or(match role {
                Role::CallsModule => Some(Phase::Forward),
                Role::RunsBackward => Some(Phase::Backward),
                Role::StepsOptimizer => Some(Phase::Optimizer),
                _ => None,
            });
            let outside = mix(facts.caller_key, frame.code_key() ^ frame.offset as u64);
            facts.caller_key = if role == Role::CallsModule { 0 } else { outside };
            facts.module_frames |= u128::from([Role::CallsModule, Role::MovesModule].contains(&role)) << depth;
            has_work |= ![Role::Plumbing, Role::Checkpoints].contains(&role);
            (inner_has_parameter, depth) = (frame.parameters() > 0, depth.saturating_add(1));
        });
        facts
    }
}
