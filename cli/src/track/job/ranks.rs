//! Gives global ranks to processes whose launcher told them only their node and their rank there.

use gpualloc_stats::rank::Rank;

use super::convert::Entry;

pub fn complete(entries: &mut [Entry]) {
    find_launchers(entries);
    // Lightning starts equally many on each node. One process alone may be just one of its node's, each under a
    // `gpualloc run` of its own.
    let highest = entries.iter().filter_map(|entry| entry.rank_on_node).map(|(_, local)| local).max();
    let has_first = entries.iter().any(|entry| entry.rank_on_node.is_some_and(|(_, local)| local == 0));
    let per_node = highest.filter(|&highest| highest > 0 && has_first).map(|highest| highest.saturating_add(1));
    for entry in entries {
        if let (Some((node, local)), Some(process)) = (entry.rank_on_node, &mut entry.process) {
            process.rank = Rank::OnNode { node, local }.global(per_node);
        }
    }
}

/// The first process of a node starts the others, and sets its own variables only then, which may be after its first
/// use of a GPU.
fn find_launchers(entries: &mut [Entry]) {
    let parents_of = |wanted: u32| -> Vec<(u32, u32)> {
        let parent = |entry: &Entry| {
            let (node, _) = entry.rank_on_node.filter(|&(_, local)| local == wanted)?;
            Some((entry.process.as_ref()?.ppid, node))
        };
        entries.iter().filter_map(parent).collect()
    };
    let (of_firsts, of_seconds) = (parents_of(0), parents_of(1));
    for entry in entries.iter_mut().filter(|entry| entry.rank_on_node.is_none()) {
        let is_it = |parent: &&(u32, u32)| entry.process.as_ref().is_some_and(|process| process.pid == parent.0);
        let launcher = of_seconds.iter().filter(is_it).find(|parent| !of_firsts.contains(parent));
        entry.rank_on_node = launcher.map(|&(_, node)| (node, 0));
    }
}
