//! Follows references in order of how clear a path they make, and hands each array to its framework.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::mem::take;

use gpualloc_account::map::Map;
use gpualloc_account::{Claim, Claims, Path, Tracker, heap};
use gpualloc_model::KeeperKind;

use super::deadline::Deadline;
use super::framework::{Found, Framework};
use super::paths::{Paths, Role, Step};
use super::seen::Seen;
use super::source::is_field_name;
use crate::arch::prefetch;
use crate::stack::python::{Form, Frame, Gil, Object, Reference};

/// What a step adds to a path's cost. The cheapest path names an object.
const PUBLIC: usize = 1;
const PRIVATE: usize = 3;
const INTO_CODE: usize = 6;
/// An optimizer holds the parameters too, but they are the model's.
const INTO_OPTIMIZER: usize = 12;
const MOST_COST: usize = 40;

/// A larger container waits until the smaller ones have been searched, since it may well be a data set.
const LARGE_ITEMS: usize = 20_000;
/// A dict with more keys than this is a table of data, and so is an object with many times as many attributes.
const MOST_FIELDS: usize = 32;
/// Nearly all of a walk's time is spent waiting for memory. So this many references are fetched before any is followed.
const BATCH: usize = 32;

#[derive(Clone, Copy)]
struct Entry<'a> {
    object: Object<'a>,
    path: Path,
    form: Form,
    role: Role,
}

/// The object whose references are being followed.
struct Holder<'a> {
    entry: Entry<'a>,
    /// The path of its model's weights.
    weights: Path,
    cost: usize,
    references: usize,
}

/// Its methods give None when time or memory has run out.
pub struct Walk<'a, 'b, F> {
    pub gil: &'a Gil,
    pub paths: Paths<'a>,
    pub seen: Seen,
    pub garbage: Seen,
    /// Nobody has asked for this search, so it is not worth a long pause to name a small remainder.
    pub is_rough: bool,
    pub deadline: Deadline<'a>,
    /// Of the keepers that are being found.
    pub kind: KeeperKind,
    framework: &'b mut F,
    claims: &'b mut Claims,
    classes: Map<(Form, Role)>,
    last_class: (usize, (Form, Role)),
    by_cost: Vec<VecDeque<Entry<'a>>>,
    large: Vec<Entry<'a>>,
    /// Room that each visit uses again.
    names: Vec<(usize, Reference<'a>)>,
    batch: Vec<(Reference<'a>, Object<'a>)>,
    objects: u64,
}

impl<'a, 'b, F: Framework> Walk<'a, 'b, F> {
    pub fn new(
        tracker: &'a Tracker<'a>,
        gil: &'a Gil,
        frames: &'a [Frame],
        framework: &'b mut F,
        claims: &'b mut Claims,
        until_ns: u64,
    ) -> Option<Self> {
        Some(Self {
            gil,
            paths: Paths::new(tracker, gil, frames),
            seen: Seen::default(),
            garbage: Seen::default(),
            is_rough: false,
            deadline: Deadline::new(tracker, until_ns),
            kind: KeeperKind::Variable,
            framework,
            claims,
            classes: Map::default(),
            last_class: (0, (Form::Inert, Role::Other)),
            by_cost: heap::collect((0..=MOST_COST).map(|_| VecDeque::new()))?,
            large: Vec::new(),
            names: Vec::new(),
            batch: heap::with_room(BATCH)?,
            objects: 0,
        })
    }

    /// Its paths, and how many objects it has been to.
    pub fn finish(self) -> (Paths<'a>, u64) {
        (self.paths, self.objects)
    }

    pub fn is_settled(&self) -> bool {
        self.are_blocks_settled() && self.framework.is_settled()
    }

    pub fn are_blocks_settled(&self) -> bool {
        if self.is_rough {
            self.claims.nearly_all(Claim::is_settled)
        } else {
            self.claims.all.iter().all(Claim::is_settled)
        }
    }

    /// Also if the keeper has only a small view of its block.
    pub fn have_blocks_keepers(&self) -> bool {
        self.claims.nearly_all(|claim| claim.keeper.is_some() || claim.is_settled())
    }

    pub fn class_of(&mut self, object: Object) -> Option<(Form, Role)> {
        if self.last_class.0 != object.class() {
            let learn = || Some((self.gil.form(object), self.framework.role(object)));
            self.last_class = (object.class(), self.classes.get_or_make(object.class() as u64, learn)?);
        }
        Some(self.last_class.1)
    }

    /// Queues a variable's value, or any other object at which paths start.
    pub fn add_root(&mut self, parent: Path, step: Step<'a>, object: Object<'a>) -> Option<()> {
        let cost = match step {
            // Every method of a model has it as `self`, which says less than any other variable that leads to it.
            Step::Variable(name) if self.gil.ascii(name) == b"self" && self.class_of(object)?.1 == Role::Model => {
                INTO_CODE
            }
            Step::Variable(name) | Step::Attribute(name, _) => self.cost_of(name),
            _ => PUBLIC,
        };
        let Some((form, role)) = self.wanted(object, true)? else { return Some(()) };
        let path = self.paths.child(parent, step)?;
        self.queue(Entry { object, path, form, role }, cost, false)
    }

    /// For an object that only C code refers to. If a graph is what holds it, what it holds is that graph's.
    pub fn run_if_in_graph(&mut self, object: Object<'a>) -> Option<()> {
        let Some(keeper) = self.framework.graph_of(object, &mut self.deadline) else { return Some(()) };
        let Some((form, role)) = self.wanted(object, false)? else { return Some(()) };
        let path = self.paths.child(keeper.path, Step::Whole(Role::Other))?;
        self.queue(Entry { object, path, form, role }, 0, false)?;
        self.kind = keeper.kind;
        let outcome = self.run_objects();
        self.kind = KeeperKind::Variable;
        outcome
    }

    /// Follows all that is queued, apart from large containers, and then the graphs of the arrays that it has found.
    pub fn run(&mut self) -> Option<()> {
        self.run_objects()?;
        self.framework.follow_graphs(self.claims, &mut self.deadline, false)
    }

    /// Also those that a backward pass may have emptied.
    pub fn run_all_graphs(&mut self) -> Option<()> {
        self.framework.follow_graphs(self.claims, &mut self.deadline, true)
    }

    pub fn run_objects(&mut self) -> Option<()> {
        for cost in 0..=MOST_COST {
            while let Some(entry) = self.by_cost.get_mut(cost)?.pop_front() {
                self.by_cost.get(cost)?.get(BATCH / 4).inspect(|ahead| prefetch(ahead.object.address()));
                if self.gil.length(entry.object, entry.form) > LARGE_ITEMS && self.kind == KeeperKind::Variable {
                    heap::push(&mut self.large, entry)?;
                } else {
                    self.visit(entry, cost)?;
                }
            }
        }
        Some(())
    }

    /// Follows the large containers that have waited, the smallest first, until all blocks have their keepers.
    pub fn run_large(&mut self) -> Option<()> {
        while !self.large.is_empty() && !self.are_blocks_settled() {
            let mut large = take(&mut self.large);
            large.sort_unstable_by_key(|entry| self.gil.length(entry.object, entry.form));
            for entry in large {
                if !self.seen.contains(entry.object.address()) && !self.are_blocks_settled() {
                    self.visit(entry, 0)?;
                    self.run()?;
                }
            }
        }
        Some(())
    }

    fn visit(&mut self, entry: Entry<'a>, cost: usize) -> Option<()> {
        self.deadline.tick()?;
        let Entry { object, mut path, form, role } = entry;
        let is_first = self.seen.insert(object.address())?;
        if role == Role::Array {
            let found = Found { kind: self.kind, path, owner: self.paths.role(path), is_first };
            self.framework.array(object, found, self.claims)?;
        }
        if !is_first {
            return Some(());
        }
        self.objects += 1;
        let mut weights = path;
        match role {
            Role::Model => weights = self.paths.weights(path)?,
            Role::Optimizer => path = self.paths.child(path, Step::Whole(role))?,
            _ => {}
        }
        if matches!(role, Role::Model | Role::Optimizer) {
            self.framework.opened(object, role, if role == Role::Model { weights } else { path })?;
        }

        let (gil, mut names, mut batch) = (self.gil, take(&mut self.names), take(&mut self.batch));
        let (mut holder, mut is_whole) =
            (Holder { entry: Entry { path, ..entry }, weights, cost, references: 0 }, true);
        let dict = gil.references(object, form, &mut names, &mut |reference, inner| {
            prefetch(inner.address());
            batch.push((reference, inner));
            is_whole &= batch.len() < BATCH || self.follow_all(&mut holder, &mut batch).is_some();
            is_whole
        });
        is_whole = is_whole && self.follow_all(&mut holder, &mut batch).is_some();
        (self.names, self.batch) = (names, batch);
        dict.map(|dict| self.seen.insert(dict.address()));
        is_whole.then_some(())
    }

    /// Leaves the batch empty.
    fn follow_all(&mut self, holder: &mut Holder<'a>, batch: &mut Vec<(Reference<'a>, Object<'a>)>) -> Option<()> {
        for (reference, inner) in batch.drain(..) {
            holder.references += 1;
            self.deadline.tick()?;
            if inner.holds_references() {
                self.follow(holder, reference, inner)?;
            }
        }
        Some(())
    }

    fn follow(&mut self, holder: &Holder<'a>, reference: Reference<'a>, object: Object<'a>) -> Option<()> {
        let (gil, outer) = (self.gil, holder.entry);
        if let Reference::Attribute(name) = reference
            && outer.role == Role::Model
            && object.is_dict()
            && matches!(gil.ascii(name), b"_modules" | b"_parameters" | b"_buffers")
        {
            return self.follow_registered(holder, object, gil.ascii(name) == b"_modules");
        }
        let Some((form, role)) = self.wanted(object, matches!(reference, Reference::Attribute(_)))? else {
            return Some(());
        };
        let has_fields = || gil.length(outer.object, outer.form) <= MOST_FIELDS;
        let (step, cost) = match reference {
            Reference::Attribute(_) if holder.references > 64 * MOST_FIELDS => (Some(Step::Item), PUBLIC),
            Reference::Attribute(name) if takes_any_name(outer) => (Some(Step::Field(name)), self.cost_of(name)),
            Reference::Attribute(name) => (Some(Step::Attribute(name, outer.object.class())), self.cost_of(name)),
            Reference::Member(name) => (Some(Step::Member(name)), PUBLIC),
            Reference::Key(key) if has_fields() && is_field_name(gil.ascii(key)) => (Some(Step::Key(key)), PUBLIC),
            Reference::Key(_) | Reference::Item => (Some(Step::Item), PUBLIC),
            Reference::Captured(name) => (Some(Step::Captured(name)), PRIVATE),
            Reference::Local(name) => (Some(Step::Local(name)), PRIVATE),
            Reference::Unnamed => ((outer.form == Form::Cache).then_some(Step::Cache), PUBLIC),
        };
        let path = step.map_or(Some(outer.path), |step| self.paths.child(outer.path, step))?;
        self.queue(Entry { object, path, form, role }, holder.cost + cost, false)
    }

    /// A model's modules, parameters and buffers cost nothing and come next, so that the whole model goes by one name.
    fn follow_registered(&mut self, holder: &Holder<'a>, register: Object<'a>, has_modules: bool) -> Option<()> {
        self.seen.insert(register.address())?;
        for (name, object) in self.gil.items(register) {
            let Some((form, role)) = self.wanted(object, false)? else { continue };
            let name = Some(name).filter(|&name| !self.gil.ascii(name).first().is_some_and(u8::is_ascii_digit));
            let name = name.filter(|_| !holder.entry.object.class_name().ends_with(b"Dict"));
            let path =
                if has_modules { self.paths.child(holder.entry.path, Step::Submodule(name))? } else { holder.weights };
            self.queue(Entry { object, path, form, role }, holder.cost, true)?;
        }
        Some(())
    }

    /// What the object is, if it is to be visited. Each instance refers to its class, so a class must be `by_name`.
    fn wanted(&mut self, object: Object<'a>, by_name: bool) -> Option<Option<(Form, Role)>> {
        // Garbage can refer to live objects too, and does not keep what they hold.
        if !object.holds_references() || (self.kind == KeeperKind::Garbage && !self.garbage.contains(object.address()))
        {
            return Some(None);
        }
        let (form, role) = self.class_of(object)?;
        // An array is offered again, since a model or an optimizer that has it too comes before any other keeper.
        if (form == Form::Class && !by_name) || (role != Role::Array && self.seen.contains(object.address())) {
            return Some(None);
        }
        if role == Role::Other && self.gil.is_inert(object, form) {
            self.objects += u64::from(self.seen.insert(object.address())?);
            return Some(None);
        }
        Some(Some((form, role)))
    }

    fn queue(&mut self, entry: Entry<'a>, cost: usize, is_next: bool) -> Option<()> {
        let extra = match (entry.form, entry.role) {
            (_, Role::Optimizer) => INTO_OPTIMIZER,
            (Form::Class | Form::Function, _) => INTO_CODE,
            _ => 0,
        };
        let queue = self.by_cost.get_mut((cost + extra).min(MOST_COST))?;
        queue.try_reserve(1).ok()?;
        if is_next {
            queue.push_front(entry)
        } else {
            queue.push_back(entry)
        }
        Some(())
    }

    fn cost_of(&self, name: Object) -> usize {
        if self.gil.ascii(name).starts_with(b"_") { PRIVATE } else { PUBLIC }
    }
}

fn takes_any_name(holder: Entry) -> bool {
    holder.form == Form::Dict || holder.object.class_name().ends_with(b"Namespace")
}
