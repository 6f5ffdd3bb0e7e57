//! The `torch.nn.Module`s that are known, and the walk that names them and labels their parameters and buffers.

use alloc::vec::Vec;

use gpualloc_account::map::{Map, mix};
use gpualloc_account::{ModuleUpdate, Tracker, heap};
use gpualloc_model::Category;
use gpualloc_stats::layout::Id;

use super::tensors::Layout;
use crate::stack::python::{Gil, Object, Weak};

const DEEPEST: usize = 64;
/// A model that has not changed is walked less and less often, down to once in this many forward passes.
const LONGEST_PAUSE: u32 = 64;

/// Wrappers keep the model under these names, which its author never wrote.
const WRAPPED: [&[u8]; 3] = [b"_orig_mod", b"_fsdp_wrapped_module", b"_checkpoint_wrapped_module"];

#[derive(Clone, Copy)]
struct Known {
    module_id: Id,
    /// The outermost module around it. Once that has gone, this one's address may be another's.
    root: Weak,
    class: usize,
    /// Stands for its parent and its name there. A layer that replaces another can be given the same address.
    position: u64,
    walk: u32,
    /// The last pass in which it was called as the outermost module.
    called_in: Option<u64>,
}

#[derive(Clone, Copy)]
struct Root {
    weak: Weak,
    /// How many forward passes go by between two walks, and how many are left.
    pause: u32,
    skips: u32,
    /// One of its modules has been called as the outermost. Moving a model to a device makes it known too.
    has_run: bool,
}

#[derive(Default)]
pub struct Modules {
    /// Both maps are by the module's address.
    known: Map<Known>,
    roots: Map<Root>,
    roots_after_last_purge: usize,
    walks: u32,
}

impl Modules {
    /// The record of a known module. This reads no Python object but its class, so it needs no GIL.
    pub fn module_id_of(&self, module: Object) -> Option<Id> {
        self.find(module).map(|known| known.module_id)
    }

    fn find(&self, module: Object) -> Option<Known> {
        let known = self.known.get(module.address() as u64)?;
        (known.class == module.class() && known.root.points_to_something()).then_some(known)
    }

    /// A model and its loss are called in one pass, so the next begins only when one of them is called again.
    pub fn note_call(&mut self, tracker: &Tracker, gil: &Gil, module: Object) {
        let Some(known) = self.known.get_mut(module.address() as u64) else { return };
        if known.called_in == Some(tracker.process.passes()) {
            tracker.process.begin_pass();
        }
        known.called_in = Some(tracker.process.passes());
        if let Some(root) = gil.target(known.root).and_then(|root| self.roots.get_mut(root.address() as u64)) {
            root.has_run = true;
        }
    }

    /// The addresses of the modules of all models that have run.
    pub fn running(&self) -> Option<Map<()>> {
        let (mut roots, mut modules) = (Map::default(), Map::default());
        for root in self.roots.values().filter(|root| root.has_run && root.weak.points_to_something()) {
            roots.replace(root.weak.address() as u64, ())?;
        }
        for (address, _) in self.known.entries().filter(|(_, known)| roots.get(known.root.address() as u64).is_some()) {
            modules.replace(address, ())?;
        }
        Some(modules)
    }

    /// Makes the next forward pass of each model walk it.
    pub fn suspect_change(&mut self) {
        self.roots.values_mut().for_each(|root| (root.pause, root.skips) = (0, 0));
    }

    /// Walks the whole model that has this module, unless that is not due. Gives whether it found something new.
    pub fn walk(&mut self, tracker: &Tracker, gil: &Gil, layout: &Layout, module: Object) -> Option<bool> {
        let known_root = self.find(module).and_then(|known| gil.target(known.root));
        let object = known_root.unwrap_or(module);
        let address = object.address() as u64;
        if known_root.is_none() {
            self.add_root(gil, object)?;
        }
        let root = self.roots.get_mut(address)?;
        if root.skips > 0 {
            root.skips -= 1;
            return Some(false);
        }
        self.walks = self.walks.wrapping_add(1);
        let (root, number, known) = (root.weak, self.walks, &mut self.known);
        let mut walk = Walk {
            tracker,
            gil,
            layout,
            known,
            root,
            number,
            path: Vec::new(),
            renamed: Map::default(),
            changed: false,
        };
        walk.visit(object, 0);
        let (changed, root) = (walk.changed, self.roots.get_mut(address)?);
        root.pause = if changed { 0 } else { (2 * root.pause + 1).min(LONGEST_PAUSE) };
        root.skips = root.pause;
        Some(changed)
    }

    /// Walks each model that had changed at its last walk, since what a forward pass makes is new only after it.
    pub fn walk_changing(&mut self, tracker: &Tracker, gil: &Gil, layout: &Layout) -> Option<()> {
        for root in heap::collect(self.roots.values().filter(|root| root.pause == 0))? {
            gil.target(root.weak)
                .filter(|&object| self.find(object).is_some_and(|known| known.root == root.weak))
                .and_then(|object| self.walk(tracker, gil, layout, object));
        }
        Some(())
    }

    fn add_root(&mut self, gil: &Gil, object: Object) -> Option<()> {
        let address = object.address() as u64;
        // A program can make a new loss module for each step.
        if self.roots.get(address).is_some() || self.roots.len() >= 2 * self.roots_after_last_purge + 8 {
            self.purge(gil);
        }
        if self.roots.get(address).is_none() {
            self.roots.replace(address, Root { weak: gil.weak(object)?, pause: 0, skips: 0, has_run: false })?;
        }
        self.roots.get_mut(address).map(|root| root.skips = 0)
    }

    fn purge(&mut self, gil: &Gil) {
        self.known.retain(|_, known| known.root.points_to_something());
        // SAFETY: the copies of those that are released have just been dropped.
        self.roots.retain(|_, root| unsafe { gil.keep_if_alive(root.weak) });
        self.roots_after_last_purge = self.roots.len();
    }
}

struct Walk<'a> {
    tracker: &'a Tracker<'a>,
    gil: &'a Gil,
    layout: &'a Layout,
    known: &'a mut Map<Known>,
    root: Weak,
    number: u32,
    /// For each level: the module above, and the name under which it keeps the next.
    path: Vec<(Object<'a>, Object<'a>)>,
    /// The blocks that have been given a new module in this walk.
    renamed: Map<()>,
    changed: bool,
}

impl<'a> Walk<'a> {
    fn visit(&mut self, module: Object<'a>, position: u64) -> Option<()> {
        let (address, class) = (module.address() as u64, module.class());
        let known = self.known.get(address).filter(|known| (known.root, known.class) == (self.root, class));
        if known.is_some_and(|known| known.walk == self.number) || self.path.len() == DEEPEST {
            return None;
        }
        let known = known.filter(|known| known.position == position);
        let module_id = known.map_or_else(|| self.name(module), |known| known.module_id);
        let called_in = known.and_then(|known| known.called_in);
        self.known
            .replace(address, Known { module_id, root: self.root, class, position, walk: self.number, called_in })?;
        self.changed |= known.is_none();

        let gil = self.gil;
        let [parameters, buffers, children] = gil.attributes(module, ["_parameters", "_buffers", "_modules"]);
        // A TorchScript module keeps its tensors in C++.
        if parameters.is_some_and(|parameters| !parameters.is_dict()) {
            self.tracker.set_categories_exact(false);
        }
        for (tensors, category) in [(parameters, Category::Parameters), (buffers, Category::Buffers)] {
            for (_, object) in tensors.into_iter().flat_map(|dict| gil.items(dict)) {
                self.label(object, category, module_id, known.is_none());
                for scales in self.layout.scales(gil, object) {
                    self.label(scales, category, module_id, known.is_none());
                }
            }
        }
        for (name, child) in gil.items(children?).filter(|(_, child)| !child.is_none()) {
            heap::push(&mut self.path, (module, name))?;
            self.visit(child, mix(mix(position, 1), name.address() as u64));
            self.path.pop();
        }
        Some(())
    }

    fn label(&mut self, object: Object, category: Category, module_id: Id, is_new_name: bool) -> Option<()> {
        let Self { tracker, gil, layout, .. } = *self;
        let tensor = layout.tensor_of(tracker, object)?;
        layout.blocks(tracker, gil, tensor, &mut |block| {
            let is_first = is_new_name && self.renamed.replace(block.as_address(), ()) == Some(None);
            self.changed |= tracker.relabel(
                block,
                category,
                if is_first { ModuleUpdate::New(module_id) } else { ModuleUpdate::Offered(module_id) },
            );
        });
        Some(())
    }

    fn name(&self, module: Object) -> Id {
        let names = self.path.iter().map(|&(parent, name)| (parent.class_name(), self.gil.text(name)));
        let is_wrapper = |parent: &[u8], name: &[u8]| {
            WRAPPED.contains(&name) || (name == b"module" && parent.ends_with(b"DataParallel"))
        };
        let written = names.filter(|(parent, name)| !is_wrapper(parent, name));
        let path = heap::collect(written.flat_map(|(_, name)| [b'.'].into_iter().chain(name)).skip(1));
        path.and_then(|path| self.tracker.process.names.module(&path, module.class_name())).unwrap_or(Id::NONE)
    }
}
