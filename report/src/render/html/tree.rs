//! The tree behind a flame graph, cut to a size that a browser opens quickly.

use std::cmp::Reverse;
use std::collections::HashMap;

use serde_json::{Value, json};

use super::frames::{Frames, Name};

/// Bytes at the peak, and now.
pub type Held = [u64; 2];

/// The row of the table that bytes belong in, and the row inside that, if any.
pub type Rows<'a> = (Name<'a>, Option<Name<'a>>);

struct Node<'a> {
    parent: usize,
    name: Name<'a>,
    held: Held,
    /// What ends here, and so is in no child.
    ends: Vec<(Rows<'a>, Held)>,
}

pub struct Tree<'a> {
    nodes: Vec<Node<'a>>,
    children: HashMap<(usize, Name<'a>), usize>,
}

impl<'a> Tree<'a> {
    pub fn new() -> Self {
        let root = Node { parent: 0, name: Name::Heading("all".to_owned()), held: [0; 2], ends: Vec::new() };
        Self { nodes: vec![root], children: HashMap::new() }
    }

    /// `path` has the outermost first.
    pub fn add(&mut self, path: impl IntoIterator<Item = Name<'a>>, rows: Rows<'a>, held: Held) {
        let mut index = 0;
        add(&mut self.nodes[0].held, held);
        for name in path {
            let (parent, nodes) = (index, &mut self.nodes);
            index = *self.children.entry((parent, name.clone())).or_insert_with(|| {
                nodes.push(Node { parent, name, held: [0; 2], ends: Vec::new() });
                nodes.len() - 1
            });
            add(&mut self.nodes[index].held, held);
        }
        self.nodes[index].ends.push((rows, held));
    }

    /// `nodes` has four numbers for each, parents first: its parent, its name, and its bytes at the peak and now. Node
    /// 0 is the root. Past `most_nodes`, the smallest are left out and stay counted in their parents.
    ///
    /// Each of `ends` is a node, the names of a row and of the row inside it, and the same two figures.
    pub fn describe(&self, most_nodes: usize, frames: &mut Frames<'a>) -> Value {
        let all = self.nodes[0].held;
        let share = |node: &Node| {
            let part = |moment: usize| (u128::from(node.held[moment]) << 60) / u128::from(all[moment].max(1));
            part(0).max(part(1))
        };
        // No child is larger than its parent or comes before it, so whatever is kept has its parent kept too.
        let mut kept: Vec<usize> = (0..self.nodes.len()).collect();
        kept.sort_by_cached_key(|&index| Reverse(share(&self.nodes[index])));
        kept.truncate(most_nodes);
        kept.sort();

        let (mut numbers, mut ends) = (Vec::new(), Vec::new());
        for (place, node) in kept.iter().map(|&index| &self.nodes[index]).enumerate() {
            let parent = kept.partition_point(|&other| other < node.parent);
            numbers.extend([parent as u64, frames.number(&node.name) as u64, node.held[0], node.held[1]]);
            for ((row, inside), [at_peak_bytes, live_bytes]) in &node.ends {
                let (row, inside) = (frames.number(row), inside.as_ref().map(|name| frames.number(name)));
                ends.push(json!([place, row, inside, at_peak_bytes, live_bytes]));
            }
        }
        json!({ "nodes": numbers, "ends": ends, "pruned": self.nodes.len() > most_nodes })
    }
}

fn add(sum: &mut Held, more: Held) {
    *sum = [0, 1].map(|moment| sum[moment].saturating_add(more[moment]));
}
