//! The tree of call stacks behind a flame graph.

use std::cmp::Reverse;
use std::collections::HashMap;

use serde_json::{Value, json};

use crate::format::{Frame, Site};
use crate::sites::{Label, is_users};

#[derive(Clone, PartialEq, Eq, Hash)]
enum Step<'a> {
    Frame(&'a Frame),
    /// Gathers stacks that have none of the user's code, and often no common root: native ones are cut short.
    Heading(String),
}

/// The steps of all trees, each written once: ranks have theirs in common.
#[derive(Default)]
pub struct Frames<'a>(HashMap<Step<'a>, usize>);

impl<'a> Frames<'a> {
    fn number(&mut self, step: Step<'a>) -> usize {
        let next = self.0.len();
        *self.0.entry(step).or_insert(next)
    }

    /// Rows of a name, a full location and a kind.
    pub fn into_json(self) -> Value {
        let mut steps: Vec<_> = self.0.into_iter().collect();
        steps.sort_by_key(|(_, number)| *number);
        let rows = steps.into_iter().map(|(step, _)| match step {
            Step::Heading(words) => json!([words, "", "heading"]),
            Step::Frame(frame) => {
                let label = Label::of_frame(frame);
                let kind = match frame.library {
                    _ if is_users(frame) => "own",
                    None => "package",
                    Some(_) => "native",
                };
                let name = format!("{} {}", label.function, label.short_place());
                json!([
                    name.trim_start(),
                    frame.file.as_ref().or(frame.library.as_ref()).map_or("", String::as_str),
                    kind
                ])
            }
        });
        rows.collect()
    }
}

struct Node<'a> {
    parent: usize,
    step: Step<'a>,
    at_peak_bytes: u64,
    live_bytes: u64,
}

/// Four numbers for each node, parents first: its parent, its step, and its bytes at the peak and now. Node 0 is the
/// root. Past `most_nodes`, the smallest are left out and stay counted in their parents.
pub fn tree<'a>(sites: &[&'a Site], most_nodes: usize, frames: &mut Frames<'a>) -> Value {
    let nodes = grow(sites);
    let root = &nodes[0];
    let share = |node: &Node| {
        let part = |bytes: u64, all_bytes: u64| (u128::from(bytes) << 60) / u128::from(all_bytes.max(1));
        part(node.at_peak_bytes, root.at_peak_bytes).max(part(node.live_bytes, root.live_bytes))
    };
    // No child is larger than its parent or comes before it, so whatever is kept has its parent kept too.
    let mut kept: Vec<usize> = (0..nodes.len()).collect();
    kept.sort_by_cached_key(|&index| Reverse(share(&nodes[index])));
    kept.truncate(most_nodes);
    kept.sort_unstable();
    let numbers = kept.iter().flat_map(|&index| {
        let node = &nodes[index];
        let parent = kept.partition_point(|&other| other < node.parent);
        [parent as u64, frames.number(node.step.clone()) as u64, node.at_peak_bytes, node.live_bytes]
    });
    json!({ "nodes": numbers.collect::<Vec<_>>(), "pruned": nodes.len() > most_nodes })
}

fn grow<'a>(sites: &[&'a Site]) -> Vec<Node<'a>> {
    let mut nodes = vec![Node { parent: 0, step: Step::Heading("all".to_owned()), at_peak_bytes: 0, live_bytes: 0 }];
    let mut children = HashMap::new();
    for site in sites.iter().filter(|site| site.at_peak_bytes > 0 || site.live_bytes > 0) {
        let mut path = vec![0];
        for step in steps(site) {
            let parent = path[path.len() - 1];
            path.push(*children.entry((parent, step.clone())).or_insert_with(|| {
                nodes.push(Node { parent, step, at_peak_bytes: 0, live_bytes: 0 });
                nodes.len() - 1
            }));
        }
        for index in path {
            let node = &mut nodes[index];
            node.at_peak_bytes = node.at_peak_bytes.saturating_add(site.at_peak_bytes);
            node.live_bytes = node.live_bytes.saturating_add(site.live_bytes);
        }
    }
    nodes
}

/// Outermost first.
fn steps(site: &Site) -> Vec<Step<'_>> {
    let frames = site.stack.iter().rev().map(Step::Frame);
    if site.stack.iter().any(|frame| frame.library.is_none() || is_users(frame)) {
        return frames.collect();
    }
    let label = Label::of(&site.stack, site.library.as_deref());
    // Thirty frames of PyTorch's engine and dispatcher add nothing to the function's name.
    let frames = frames.take(if label.is_backward_pass() { 0 } else { usize::MAX });
    let words = [label.source, label.function].into_iter().filter(|words| !words.is_empty());
    words.map(Step::Heading).chain(frames).collect()
}
