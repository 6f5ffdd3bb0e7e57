//! What the search for keepers needs to know of PyTorch, and the moments at which it can run.

pub mod copies;
pub mod graphs;

use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use gpualloc_account::map::Map;
use gpualloc_account::{Claims, Keeper, Path, PathNames, Strength, Tracker, heap};
use gpualloc_model::{Category, KeeperKind, Layer};
use gpualloc_stats::layout::Search;

use self::copies::Weight;
use self::graphs::Graphs;
use super::tensors::{self, Layout, Tensor};
use super::{stacks, state};
use crate::call::Call;
use crate::keepers::{self, Deadline, Found, Framework, NO_PATH, Role, Trigger};
use crate::stack::python::{Gil, Object};
use crate::{foreign, process};

/// `torch::get_cpp_stacktraces_enabled()`, which PyTorch asks as it turns a C++ exception into Python's. The thread has
/// the GIL then, and its frames are as they were at the failure, also for one in a backward pass.
pub fn error_raised(_: &Call) {
    process::observe(|tracker| {
        tracker.keep_optional_failures();
        search_if_due(tracker, Trigger::Failure, None)
    });
}

pub fn step_ended(tracker: &Tracker) -> Option<()> {
    graphs::AT_STEP.store(state::thread().last_node.get().0, Relaxed);
    search_if_due(tracker, Trigger::Step(tracker.process.steps_ended()), None)
}

/// It does nothing without the GIL. `result` is a tensor that is on its way to Python.
pub fn search_if_due(tracker: &Tracker, trigger: Trigger, result: Option<Tensor>) -> Option<()> {
    let (layout, gil) = (tensors::layout(tracker)?, &Gil::if_held()?);
    if !keepers::is_due(tracker, Layer::Torch, trigger) {
        return None;
    }
    let mut finder = Finder { tracker, gil, layout, result, sightings: Sightings::default() };
    keepers::search(tracker, gil, &mut finder, trigger)
}

struct Finder<'a> {
    tracker: &'a Tracker<'a>,
    gil: &'a Gil,
    layout: &'a Layout,
    result: Option<Tensor>,
    sightings: Sightings,
}

#[derive(Default)]
struct Sightings {
    graphs: Graphs,
    weights: Vec<Weight>,
    /// Each module's address, with the path of its whole model.
    modules: Vec<(usize, Path)>,
    /// The models' parameters that require a gradient, and the other tensors that do and have no graph. By address.
    trainable: Map<(Tensor, Path)>,
    trainable_inputs: Map<()>,
    optimized: Map<()>,
}

impl Sightings {
    /// The parameters that no optimizer has. None if there is no optimizer, or one has tensors that are no model's:
    /// those may be master weights or shards, which take over the parameters' gradients.
    fn unoptimized(&self) -> impl Iterator<Item = (Tensor, Path)> {
        let is_foreign =
            |(address, ())| self.trainable_inputs.get(address).is_some() && self.trainable.get(address).is_none();
        let is_plain = !self.optimized.is_empty() && !self.optimized.entries().any(is_foreign);
        let left_out =
            self.trainable.entries().filter(move |&(address, _)| is_plain && self.optimized.get(address).is_none());
        left_out.map(|(_, parameter)| parameter)
    }
}

impl Framework for Finder<'_> {
    const LAYER: Layer = Layer::Torch;

    fn role(&self, object: Object) -> Role {
        match () {
            _ if self.layout.is_tensor(object) => Role::Array,
            _ if stacks::is_module(object) => Role::Model,
            _ if object.inherits_from(b"Optimizer") => Role::Optimizer,
            _ => Role::Other,
        }
    }

    fn begin(&mut self, claims: &mut Claims) {
        if let Some(claim) = self.result.and_then(|result| claims.of(self.layout.block(result)?)) {
            claim.keeper = Some(Keeper { kind: KeeperKind::Native, path: NO_PATH, strength: Strength::SmallView });
            claim.viewed_bytes = claim.block.bytes;
        }
        let node = self.result.and_then(|result| self.layout.autograd(result)).map(|autograd| autograd.node);
        node.filter(|&node| node != 0)
            .and_then(|node| self.sightings.graphs.add_root(node, KeeperKind::Native, NO_PATH));
    }

    /// The `ctx` of a custom function has a pointer to its node among its first words.
    fn graph_of(&mut self, object: Object, deadline: &mut Deadline) -> Option<Keeper> {
        const MOST_WORDS: usize = 64;
        let words = object.inherits_from(b"torch._C._FunctionBase").then(|| object.size() / size_of::<usize>())?;
        self.sightings.graphs.keeper_among(foreign::words(object.address(), words.min(MOST_WORDS)), deadline)
    }

    fn array(&mut self, object: Object, found: Found, claims: &mut Claims) -> Option<()> {
        let (tracker, gil, layout) = (self.tracker, self.gil, self.layout);
        let Found { kind, path, owner, is_first } = found;
        let Some(tensor) = layout.tensor_of(tracker, object) else { return Some(()) };
        let (shape, has_own_block) = (layout.shape(tensor), layout.block(tensor).is_some());
        let (sightings, mut is_on_device) = (&mut self.sightings, false);
        layout.blocks(tracker, gil, tensor, &mut |key| {
            let Some(claim) = claims.of(key) else { return };
            let bytes = shape.filter(|_| has_own_block).map_or(claim.block.bytes, |(_, bytes)| bytes);
            let strength = match owner {
                Role::Model => Strength::Owns,
                Role::Optimizer if claim.block.category() == Some(Category::Optimizer) => Strength::Owns,
                _ if claim.is_small_view(bytes) => Strength::SmallView,
                _ => Strength::Holds,
            };
            claim.offer(Keeper { kind, path, strength });
            claim.viewed_bytes = claim.viewed_bytes.saturating_add(if is_first { bytes } else { 0 });
            if let Some((shape, _)) = shape.filter(|_| has_own_block && strength > Strength::SmallView) {
                heap::push(&mut sightings.weights, Weight::new(key, path, owner, shape));
            }
            is_on_device = true;
        });

        let autograd = layout.autograd(tensor).unwrap_or_default();
        if autograd.requires_grad && autograd.node == 0 && is_on_device {
            match owner {
                Role::Model => sightings.trainable.add(tensor.address() as u64, (tensor, path))?,
                _ => sightings.trainable_inputs.add(tensor.address() as u64, ())?,
            };
        }
        if let Some(claim) = autograd.gradient_block.and_then(|key| claims.of(key)) {
            claim.offer(Keeper {
                kind,
                path,
                strength: if owner == Role::Model { Strength::Owns } else { Strength::Holds },
            });
            claim.viewed_bytes = claim.block.bytes;
        }
        let mut nodes = [autograd.node, autograd.gradient_node].into_iter().filter(|&node| node != 0 && is_first);
        nodes.try_for_each(|node| sightings.graphs.add_root(node, kind, path))
    }

    fn opened(&mut self, object: Object, role: Role, whole: Path) -> Option<()> {
        if role == Role::Model {
            return heap::push(&mut self.sightings.modules, (object.address(), whole));
        }
        let (tracker, gil, layout, optimized) = (self.tracker, self.gil, self.layout, &mut self.sightings.optimized);
        let Some(groups) = gil.stored_attribute(object, b"param_groups") else { return Some(()) };
        gil.contents(groups, &mut |group| {
            if let [Some(list)] = gil.entries(Some(group), ["params"]) {
                gil.contents(list, &mut |parameter| {
                    layout
                        .tensor_of(tracker, parameter)
                        .is_some_and(|tensor| optimized.add(tensor.address() as u64, ()).is_some())
                });
            }
            true
        });
        Some(())
    }

    fn follow_graphs(&mut self, claims: &mut Claims, deadline: &mut Deadline, is_last: bool) -> Option<()> {
        self.sightings.graphs.follow(claims, deadline, is_last)
    }

    /// A parameter without an optimizer may have one that has not been found yet.
    fn is_settled(&self) -> bool {
        self.sightings.unoptimized().next().is_none()
    }

    fn conclude(
        &mut self,
        claims: &mut Claims,
        names: &mut dyn PathNames,
        deadline: &mut Deadline,
        search: Search,
        saw_program: bool,
    ) -> Search {
        let sightings = &self.sightings;
        // Only then is it known that an optimizer or a running model does not exist.
        let running = state::shared(self.tracker).and_then(|shared| shared.modules.running());
        if let Some(running) = running.filter(|_| saw_program) {
            let unoptimized =
                sightings.unoptimized().filter_map(|(tensor, path)| Some((self.layout.autograd(tensor)?, path)));
            sightings.graphs.mark_unused_gradients(claims, unoptimized, deadline);
            let is_running = |address: usize| running.get(address as u64).is_some();
            copies::mark(self.tracker, claims, &sightings.weights, &sightings.modules, is_running, names);
        }
        graphs::mark_earlier_steps(claims);
        let is_input =
            |(address, ())| sightings.trainable.get(address).is_none() && sightings.optimized.get(address).is_none();
        Search {
            has_optimizer: (!sightings.optimized.is_empty()).into(),
            has_trainable_input: sightings.trainable_inputs.entries().any(is_input).into(),
            ..search
        }
    }
}
