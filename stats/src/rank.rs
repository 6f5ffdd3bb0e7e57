//! A process's rank, from the variables that launchers set.

use core::ffi::CStr;

/// Each launcher's variables for the rank and for the number of ranks. The innermost comes first: MPI can run under
/// Slurm. `RANK` comes before all of them, since torchrun can run under either.
const CLUSTER_LAUNCHERS: [(&CStr, Option<&CStr>); 5] = [
    (c"OMPI_COMM_WORLD_RANK", Some(c"OMPI_COMM_WORLD_SIZE")),
    (c"MV2_COMM_WORLD_RANK", Some(c"MV2_COMM_WORLD_SIZE")),
    (c"PMI_RANK", Some(c"PMI_SIZE")),
    (c"PMIX_RANK", None),
    (c"SLURM_PROCID", Some(c"SLURM_NTASKS")),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rank {
    Global(u32),
    /// All that Lightning's own launchers tell. The global rank follows from the number of processes on a node.
    OnNode {
        node: u32,
        local: u32,
    },
}

impl Rank {
    /// `number` gives the value of a variable, if that is a number.
    pub fn from_variables(number: impl Fn(&CStr) -> Option<u32>) -> Option<Self> {
        if let Some(rank) = number(c"RANK") {
            return Some(Self::Global(rank));
        }
        let task = CLUSTER_LAUNCHERS.into_iter().find_map(|(rank, size)| Some((number(rank)?, size.and_then(&number))));
        let Some(local) = number(c"LOCAL_RANK") else { return task.map(|(rank, _)| Self::Global(rank)) };
        let node = number(c"NODE_RANK").unwrap_or(0);
        // A task's variables are inherited by the processes that it starts. Then its rank is too low to be theirs, or
        // it is one of fewer tasks than there are ranks.
        let is_own = |&(rank, tasks): &(u32, Option<u32>)| {
            let sizes_agree = tasks.zip(number(c"WORLD_SIZE")).is_none_or(|(tasks, ranks)| tasks >= ranks);
            rank >= node.saturating_add(local) && sizes_agree
        };
        Some(task.filter(is_own).map_or(Self::OnNode { node, local }, |(rank, _)| Self::Global(rank)))
    }

    /// `per_node` is the number of processes on each node, where that is known.
    pub fn global(self, per_node: Option<u32>) -> Option<u32> {
        match self {
            Self::Global(rank) | Self::OnNode { node: 0, local: rank } => Some(rank),
            Self::OnNode { node, local } => node.checked_mul(per_node?)?.checked_add(local),
        }
    }
}
