//! Gives different files that have one name, such as `enc/model.py` and `dec/model.py`, enough of their folders.

use std::collections::{BTreeMap, BTreeSet};

use super::{Label, is_users};
use crate::format::Frame;

/// For each path that shares its file's name with another: the path without the folders that those all have in common.
/// So the names are the same in any checkout.
pub struct Namesakes(BTreeMap<String, String>);

impl Namesakes {
    pub fn among<'a>(labels: impl IntoIterator<Item = &'a Label>) -> Self {
        let mut paths_by_name: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        for label in labels {
            if let Some(path) = &label.path {
                paths_by_name.entry(&label.source).or_default().insert(path);
            }
        }
        let mut names = BTreeMap::new();
        for paths in paths_by_name.into_values().filter(|paths| paths.len() > 1) {
            let first = paths.first().copied().unwrap_or_default();
            let mut folders = first.rmatch_indices('/').map(|(slash, _)| &first[..=slash]);
            let common = folders.find(|folder| paths.iter().all(|path| path.starts_with(folder))).unwrap_or_default();
            names.extend(paths.iter().map(|path| ((*path).to_owned(), path[common.len()..].to_owned())));
        }
        Self(names)
    }

    pub fn rename(&self, label: &mut Label) {
        if let Some(name) = label.path.as_ref().and_then(|path| self.0.get(path)) {
            label.source = name.clone();
        }
    }

    /// For a label of another run, in which its file may have had no namesake: the longest name that its path ends in.
    pub fn rename_alike(&self, label: &mut Label) {
        let Some(path) = &label.path else { return };
        let ends_in = |name: &&String| path.strip_suffix(name.as_str()).is_some_and(|start| start.ends_with('/'));
        let longer = self.0.values().filter(ends_in).filter(|name| name.len() > label.source.len());
        if let Some(name) = longer.max_by_key(|name| name.len()) {
            label.source = name.clone();
        }
    }
}

impl Label {
    /// The way to a site, innermost first: the package that was called, if any, and then the user's own frames.
    pub fn trail(stack: &[Frame]) -> Vec<Self> {
        let mut own: Vec<Self> = stack.iter().filter(|frame| is_users(frame)).map(Self::of_frame).collect();
        let namesakes = Namesakes::among(&own);
        own.iter_mut().for_each(|label| namesakes.rename(label));
        match own[..] {
            [] if stack.is_empty() => own,
            [] => vec![Self::of(stack, None)],
            _ => Self::inside_packages(stack).into_iter().chain(own).collect(),
        }
    }
}
