//! Keepers as a tree, in which paths that start alike share a branch.

use std::cmp::Reverse;

use serde_json::{Value, json};

use crate::findings::keepers::{Row, moment, rows};
use crate::format::{Search, Site, total};

#[derive(Default)]
struct Branch {
    name: String,
    bytes: u64,
    detail: String,
    children: Vec<Branch>,
}

/// The tree has the `most` largest keepers.
pub fn describe(search: &Search, sites: &[Site], most: usize) -> Value {
    let (mut root, mut rows) = (Branch::default(), rows(search, sites));
    let rest = rows.split_off(most.min(rows.len()));
    let rest =
        Row { bytes: total(rest.iter().map(|row| row.bytes)), name: "(smaller keepers)".into(), detail: String::new() };
    for row in rows.iter().chain([&rest]).filter(|row| row.bytes > 0) {
        root.add(row, 0);
    }
    json!({ "layer": search.layer, "moment": moment(search), "bytes": root.bytes, "branches": root.describe_children() })
}

impl Branch {
    /// This branch stands for the first `done` bytes of the row's name.
    fn add(&mut self, row: &Row, done: usize) {
        self.bytes = self.bytes.saturating_add(row.bytes);
        let rest = &row.name[done..];
        if rest.is_empty() {
            return self.children.push(Self {
                name: row.name.clone(),
                bytes: row.bytes,
                detail: row.detail.clone(),
                children: Vec::new(),
            });
        }
        // No real path has this many steps, and a damaged one must not exhaust the stack.
        let end = rest
            .char_indices()
            .skip(1)
            .filter(|_| done < 256)
            .find(|(_, mark)| ".[<".contains(*mark))
            .map_or(row.name.len(), |(at, _)| done + at);
        let name = &row.name[..end];
        let position = self.children.iter().position(|child| child.name == name && !child.children.is_empty());
        let position = position.unwrap_or_else(|| {
            self.children.push(Self { name: name.to_owned(), ..Self::default() });
            self.children.len() - 1
        });
        self.children[position].add(row, end);
    }

    fn describe_children(&self) -> Vec<Value> {
        let mut children: Vec<&Self> = self.children.iter().collect();
        children.sort_by_key(|child| Reverse(child.bytes));
        children.into_iter().map(Self::describe).collect()
    }

    /// A branch that does not fork is shown as what it leads to.
    fn describe(&self) -> Value {
        match &self.children[..] {
            [only] => only.describe(),
            _ => {
                json!({ "name": self.name, "bytes": self.bytes, "detail": self.detail, "branches": self.describe_children() })
            }
        }
    }
}
