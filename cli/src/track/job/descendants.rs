//! Which processes descend from the command, whatever they did to their environment, session or parent.

use std::process;
use std::sync::OnceLock;

use crate::system::pids;
use crate::system::pids::Status;

/// gpualloc's own helpers, and what a shell started before it became gpualloc, as for `2> >(tee log)`.
static EARLIER_CHILDREN: OnceLock<Vec<u32>> = OnceLock::new();

/// Call it just before the command starts. From then on its orphans become gpualloc's children and not those of
/// `init`, so the caller must wait for any child that ends.
pub fn adopt_orphans() {
    let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
    EARLIER_CHILDREN.get_or_init(pids::own_children);
}

fn is_of_command(child: u32) -> bool {
    EARLIER_CHILDREN.get().is_some_and(|earlier| !earlier.contains(&child))
}

/// The command itself counts too.
pub fn includes(pid: u32) -> bool {
    let ancestry: Vec<u32> = pids::ancestry(pid).collect();
    ancestry.windows(2).any(|pair| pair[1] == process::id() && is_of_command(pair[0]))
}

/// The topmost of those that are running. Every other one descends from these.
pub fn running() -> Vec<u32> {
    // The process that answers for a simulated program's cuDNN is gpualloc's own, as is a start that `fit` has paused.
    let runs = |pid| Status::of(pid).is_some_and(|status| !status.zombie && !status.name.starts_with("gpualloc-"));
    pids::own_children().into_iter().filter(|&pid| is_of_command(pid) && runs(pid)).collect()
}
