//! The two ways to grow a flame graph: from call stacks, and from a model's modules.

use super::frames::Name;
use super::tree::Tree;
use crate::contents::{self, Branch};
use crate::format::{Categories, Layer, Site, Usage};
use crate::sites::{Label, Namesakes, is_users};

pub fn by_line<'a>(sites: &[&'a Site]) -> Tree<'a> {
    let sites = sites.iter().filter(|site| site.at_peak_bytes > 0 || site.live_bytes > 0);
    let labels: Vec<Label> = sites.clone().map(|site| Label::of(&site.stack, site.library.as_deref())).collect();
    let namesakes = Namesakes::among(&labels);
    let mut tree = Tree::new();
    for (site, mut label) in sites.zip(labels) {
        let (path, inside) = (path(site, &label), Label::beneath(&site.stack, site.library.as_deref()));
        namesakes.rename(&mut label);
        tree.add(path, (Name::Label(label), inside.map(Name::Label)), [site.at_peak_bytes, site.live_bytes]);
    }
    tree
}

/// Outermost first.
fn path<'a>(site: &'a Site, label: &Label) -> Vec<Name<'a>> {
    let frames = site.stack.iter().rev().map(Name::Frame);
    if site.stack.iter().any(|frame| frame.library.is_none() || is_users(frame)) {
        return frames.collect();
    }
    // Thirty frames of PyTorch's engine and dispatcher add nothing to the function's name.
    let frames = frames.take(if label.is_backward_pass() { 0 } else { usize::MAX });
    let words = [&label.source, &label.function].into_iter().filter(|words| !words.is_empty());
    words.cloned().map(Name::Heading).chain(frames).collect()
}

/// Modules are known only at the peak, and only for the layer that has categories. Each ends in its categories.
pub fn by_module<'a>(usage: &Usage, layer: &Layer) -> Option<Tree<'a>> {
    let root = contents::branches(&usage.modules);
    if root.bytes() == 0 || usage.categories_of(layer).next().is_none() {
        return None;
    }
    let mut tree = Tree::new();
    add_branch(&mut tree, &root, &[]);
    let all = usage.categories_of(layer).map(|one| (one.name.clone(), one.at_peak_bytes)).collect();
    let outside = Name::Heading("in no module".to_owned());
    add_own(&mut tree, std::slice::from_ref(&outside), &outside, all, std::slice::from_ref(&root));
    Some(tree)
}

fn add_branch<'a>(tree: &mut Tree<'a>, branch: &Branch, above: &[Name<'a>]) {
    let name = Name::Module { path: branch.path.clone(), class: branch.class() };
    // A list of layers has the same name as they have, and the root has none unless its class is known.
    let is_list = branch.only_wraps() && branch.children[0].path == format!("{}.*", branch.path);
    let is_nameless = branch.path.is_empty() && branch.class().is_empty();
    let path: Vec<Name> = above.iter().cloned().chain((!is_list && !is_nameless).then(|| name.clone())).collect();
    add_own(tree, &path, &name, branch.at_peak_bytes.clone(), &branch.children);
    branch.children.iter().for_each(|child| add_branch(tree, child, &path));
}

/// Adds what `all` has that `children` have not.
fn add_own<'a>(tree: &mut Tree<'a>, path: &[Name<'a>], row: &Name<'a>, all: Categories<u64>, children: &[Branch]) {
    for (category, bytes) in all {
        let theirs = children.iter().filter_map(|child| child.at_peak_bytes.get(&category));
        let own_bytes = theirs.fold(bytes, |rest, bytes| rest.saturating_sub(*bytes));
        if own_bytes > 0 {
            let name = Name::Category(category);
            tree.add(path.iter().cloned().chain([name.clone()]), (row.clone(), Some(name)), [own_bytes, 0]);
        }
    }
}
