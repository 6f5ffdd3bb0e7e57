//! A model's modules as a tree, in which repeated layers are folded into one.

use std::collections::{BTreeMap, BTreeSet};

use crate::format::{Categories, Category, Module, Open, folded_path, total};

/// No model is deeper, and each level of an edited report's path would cost a copy of it.
const MOST_DEPTH: usize = 32;

/// The modules that have one folded path, with all that is inside them.
#[derive(Default)]
pub struct Branch<'a> {
    /// Such as `transformer.h.*.mlp`. It is empty for the outermost modules.
    pub path: String,
    pub at_peak_bytes: Categories<u64>,
    /// Known only for those that hold something of their own.
    modules: Vec<&'a Module>,
    /// Largest first.
    pub children: Vec<Branch<'a>>,
}

pub fn branches(modules: &[Module]) -> Branch<'_> {
    let paths: Vec<String> = modules.iter().map(|module| folded_path(&module.path)).collect();
    let names = paths.iter().map(|path| path.splitn(MOST_DEPTH, '.').filter(|name| !name.is_empty()).collect());
    Branch::of(String::new(), 0, names.zip(modules).collect())
}

impl<'a> Branch<'a> {
    /// `members` are the modules at or beneath `path`, each with the names that make up its own path.
    fn of(path: String, depth: usize, members: Vec<(Vec<&str>, &'a Module)>) -> Self {
        let mut branch = Self { path, ..Self::default() };
        let mut by_child: BTreeMap<&str, Vec<_>> = BTreeMap::new();
        for (names, module) in members {
            for (category, bytes) in &module.at_peak_bytes {
                let sum = branch.at_peak_bytes.entry(category.clone()).or_default();
                *sum = sum.saturating_add(*bytes);
            }
            match names.get(depth) {
                Some(child) => by_child.entry(child).or_default().push((names, module)),
                None => branch.modules.push(module),
            }
        }
        for (name, members) in by_child {
            let path = if depth == 0 { name.to_owned() } else { format!("{}.{name}", branch.path) };
            branch.children.push(Self::of(path, depth + 1, members));
        }
        branch.children.sort_by_cached_key(|child| std::cmp::Reverse(child.bytes()));
        branch
    }

    pub fn bytes(&self) -> u64 {
        total(self.at_peak_bytes.values().copied())
    }

    /// Such as `Linear`, or `GELU, Linear` for the layers of a `Sequential`. Empty if it is not known.
    pub fn class(&self) -> String {
        classes_of(self.modules.iter().copied())
    }

    /// The same, of those that hold something of this category.
    pub fn class_holding(&self, category: &Open<Category>) -> String {
        classes_of(self.modules.iter().copied().filter(|module| module.at_peak_bytes.get(category) > Some(&0)))
    }

    /// It holds nothing but its one child.
    pub fn only_wraps(&self) -> bool {
        matches!(&self.children[..], [child] if child.bytes() == self.bytes())
    }
}

fn classes_of<'a>(modules: impl Iterator<Item = &'a Module>) -> String {
    Vec::from_iter(modules.map(|module| module.class.as_str()).collect::<BTreeSet<_>>()).join(", ")
}
