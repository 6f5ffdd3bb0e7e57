//! The ways from variables to objects. All items of a container share one, and text is made only for those that keep a
//! block.

use alloc::vec::Vec;
use core::ffi::CStr;
use core::iter::successors;

use gpualloc_account::map::{Map, hash_bytes, mix};
use gpualloc_account::{Path, PathNames, Tracker, heap};
use gpualloc_stats::layout::{Id, Keeper};

use super::source::{self, is_dotted_name, is_plain_name};
use crate::stack::python::{Frame, Gil, Object};

/// Where all paths start. It has no name.
pub const NO_PATH: Path = Path(0);
const DEEPEST: u8 = 24;
/// In a linked list or a tree, an attribute comes again within this many steps, and the path goes back to there.
const LONGEST_LOOP: usize = 4;
/// In one search, so that paths cannot fill the stats file.
const MOST_NAMED: usize = 2048;

/// What an object is to its framework.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Other,
    Model,
    Optimizer,
    Array,
}

#[derive(Clone, Copy)]
pub enum Step<'a> {
    /// It comes before a local variable.
    Function(&'a Frame),
    /// A variable, or a module whose global follows as an attribute.
    Variable(Object<'a>),
    /// The class of an object that has no variable.
    Unnamed(&'a [u8]),
    /// With the class that has it.
    Attribute(Object<'a>, usize),
    /// An attribute of an object that is made to take any name, such as a `SimpleNamespace`.
    Field(Object<'a>),
    Member(&'a CStr),
    /// None for one that has a number.
    Submodule(Option<Object<'a>>),
    Key(Object<'a>),
    Item,
    Captured(Object<'a>),
    Local(Object<'a>),
    // A path goes no further than any of these three.
    Cache,
    /// All of a model's weights, of an optimizer's state, or of what a graph's nodes hold.
    Whole(Role),
    TooDeep,
}

impl Step<'_> {
    fn key(self, gil: &Gil) -> u64 {
        let (kind, value) = match self {
            Self::Function(frame) => (0, frame.code_key()),
            Self::Variable(name) => (1, name.address() as u64),
            Self::Unnamed(class) => (2, class.as_ptr() as u64),
            Self::Attribute(name, class) => (3, mix(name.address() as u64, (class as u64) << 16)),
            Self::Member(name) => (4, name.as_ptr() as u64),
            Self::Submodule(name) => (5, name.map_or(0, |name| name.address() as u64)),
            Self::Key(key) => (6, hash_bytes(gil.ascii(key))),
            Self::Item => (7, 0),
            Self::Captured(name) => (8, name.address() as u64),
            Self::Local(name) => (9, name.address() as u64),
            Self::Cache => (10, 0),
            Self::Whole(role) => (11, role as u64),
            Self::TooDeep => (12, 0),
            Self::Field(name) => (13, name.address() as u64),
        };
        value.rotate_left(4) ^ kind
    }
}

#[derive(Clone, Copy)]
struct Node<'a> {
    parent: Path,
    step: Step<'a>,
    depth: u8,
}

pub struct Paths<'a> {
    tracker: &'a Tracker<'a>,
    gil: &'a Gil,
    frames: &'a [Frame],
    /// [`source::names`], once they are needed.
    in_source: Option<Map<()>>,
    /// By path, less one.
    nodes: Vec<Node<'a>>,
    children: Map<Path>,
    named: Map<Keeper>,
    /// The last answer of [`child`](Self::child), which the next item of a container shares.
    last: (u64, Path),
}

impl<'a> Paths<'a> {
    pub fn new(tracker: &'a Tracker<'a>, gil: &'a Gil, frames: &'a [Frame]) -> Self {
        Self {
            tracker,
            gil,
            frames,
            in_source: None,
            nodes: Vec::new(),
            children: Map::default(),
            named: Map::default(),
            last: (0, NO_PATH),
        }
    }

    pub fn child(&mut self, parent: Path, step: Step<'a>) -> Option<Path> {
        let key = mix(mix(0, parent.0.into()), step.key(self.gil));
        if self.last.0 != key {
            let path = self.children.get(key).or_else(|| self.make(parent, step))?;
            self.children.add(key, path)?;
            self.last = (key, path);
        }
        Some(self.last.1)
    }

    fn make(&mut self, parent: Path, step: Step<'a>) -> Option<Path> {
        let above = self.node(parent);
        if above.is_some_and(|above| matches!(above.step, Step::Cache | Step::Whole(_) | Step::TooDeep)) {
            return Some(parent);
        }
        let repeated = match step {
            Step::Attribute(..) | Step::Field(_) | Step::Member(_) => {
                self.way(parent).take(LONGEST_LOOP).find(|(_, node)| node.step.key(self.gil) == step.key(self.gil))
            }
            Step::Item => self
                .way(parent)
                .take_while(|(_, node)| matches!(node.step, Step::Item))
                .nth(2)
                .and(above.map(|node| (parent, node))),
            _ => None,
        };
        if let Some((path, _)) = repeated {
            return Some(path);
        }
        let depth = above.map_or(0, |above| above.depth) + 1;
        heap::push(&mut self.nodes, Node { parent, step: if depth < DEEPEST { step } else { Step::TooDeep }, depth })?;
        Some(Path(self.nodes.len().try_into().ok()?))
    }

    /// The path of all the weights of the outermost model around the module at `path`.
    pub fn weights(&mut self, path: Path) -> Option<Path> {
        let outermost = self.way(path).find(|(_, node)| !matches!(node.step, Step::Submodule(_)));
        self.child(outermost.map_or(path, |(path, _)| path), Step::Whole(Role::Model))
    }

    /// Whether the path stands for a whole model or optimizer.
    pub fn role(&self, path: Path) -> Role {
        if let Some(Step::Whole(role)) = self.node(path).map(|node| node.step) { role } else { Role::Other }
    }

    fn node(&self, path: Path) -> Option<Node<'a>> {
        self.nodes.get((path.0 as usize).checked_sub(1)?).copied()
    }

    /// From the path's last step back to its first.
    fn way(&self, path: Path) -> impl Iterator<Item = (Path, Node<'a>)> {
        let with_node = |path| Some((path, self.node(path)?));
        successors(with_node(path), move |(_, node)| with_node(node.parent))
    }

    fn is_in_source(&mut self, text: &[u8]) -> bool {
        let names = self.in_source.get_or_insert_with(|| source::names(self.gil, self.frames).unwrap_or_default());
        names.get(hash_bytes(text)).is_some()
    }

    fn describe(&mut self, path: Path) -> Option<Keeper> {
        let steps = self.way(path).map(|(_, node)| node.step).skip_while(|step| matches!(step, Step::Whole(_)));
        let steps = heap::collect(steps)?;
        let (names, mut text, mut function) = (&self.tracker.process.names, Vec::new(), Id::NONE);
        for step in steps.into_iter().rev() {
            let owned = match step {
                Step::Variable(name)
                | Step::Attribute(name, _)
                | Step::Field(name)
                | Step::Key(name)
                | Step::Submodule(Some(name))
                | Step::Captured(name)
                | Step::Local(name) => self.gil.text(name),
                _ => Vec::new(),
            };
            // A key, and any text that `setattr` was given, may be data.
            let name = Some(&owned[..]).filter(|name| match step {
                _ if !is_dotted_name(name) => false,
                Step::Attribute(..) | Step::Submodule(_) => is_plain_name(name) || self.is_in_source(name),
                Step::Key(_) | Step::Field(_) => self.is_in_source(name),
                _ => true,
            });
            let pieces: [&[u8]; 3] = match (step, name) {
                (Step::Function(frame), _) => {
                    function = names.code(frame.code_key(), || Some(frame.name_and_file()))?;
                    continue;
                }
                (Step::Variable(_), name) => [b"", name.unwrap_or(b"<unnamed>"), b""],
                (Step::Unnamed(class), _) => [b"<", class.rsplit(|&byte| byte == b'.').next()?, b">"],
                (Step::Attribute(..) | Step::Field(_) | Step::Submodule(_), Some(name)) => [b".", name, b""],
                (Step::Member(name), _) => [b".", name.to_bytes(), b""],
                (Step::Key(_), Some(key)) => [b"['", key, b"']"],
                (Step::Captured(_), Some(name)) => [b"<closure ", name, b">"],
                (Step::Local(_), Some(name)) => [b"<local ", name, b">"],
                (Step::Cache, _) => [b"<cache>", b"", b""],
                (Step::TooDeep, _) => [b"...", b"", b""],
                _ => [b"[*]", b"", b""],
            };
            pieces.into_iter().flatten().try_for_each(|&byte| heap::push(&mut text, byte))?;
        }
        // A container is named for all of its items.
        while text.ends_with(b"[*]") {
            text.truncate(text.len() - 3);
        }
        let role = self.role(path) as u64;
        Some(Keeper {
            path: if text.is_empty() { Id::NONE } else { names.text(&text)? },
            function,
            role,
            ..Keeper::default()
        })
    }
}

impl PathNames for Paths<'_> {
    fn name(&mut self, path: Path) -> Keeper {
        self.named.get(path.0.into()).unwrap_or_else(|| {
            let keeper = (self.named.len() < MOST_NAMED).then(|| self.describe(path)).flatten().unwrap_or_default();
            self.named.replace(path.0.into(), keeper);
            keeper
        })
    }
}
