//! Follows autograd's graphs from the tensors that keep them to the blocks that their nodes have saved.
//!
//! Each block knows the nodes that saved it, so only the nodes' numbers and edges are read. Another thread can change a
//! graph without the GIL, so the kernel does that reading.

use alloc::vec::Vec;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use gpualloc_account::map::Map;
use gpualloc_account::{Claim, Claims, Keeper, Path, Saver, Strength, heap};
use gpualloc_model::{Category, KeeperKind};

use crate::foreign;
use crate::frameworks::torch::tensors::Autograd;
use crate::keepers::Deadline;

/// A change in place to a view wraps its node in one that is made this much later at most, and only that has edges to it.
const MOST_WRAPPING_NODES: u32 = 2;
const MOST_EDGES: usize = 1 << 20;
/// A mutex lies before the edges, and its size depends on the processor.
const MUTEX_WORDS: usize = size_of::<libc::pthread_mutex_t>() / 8;

/// The newest node when the last forward pass and the last backward pass began, and when the last step ended.
pub static AT_PASS: AtomicU32 = AtomicU32::new(0);
pub static AT_BACKWARD: AtomicU32 = AtomicU32::new(0);
pub static AT_STEP: AtomicU32 = AtomicU32::new(0);

#[derive(Clone, Copy)]
struct Node {
    address: usize,
    /// None for the node that adds to a leaf's gradient.
    saver: Option<Saver>,
    /// It is higher than that of any node that this one leads to.
    height: u64,
    edges: usize,
    edge_count: usize,
    edge_words: usize,
}

impl Node {
    fn read(address: usize) -> Option<Self> {
        let words: [usize; 10 + MUTEX_WORDS] = foreign::read_by_kernel(address)?;
        // Older nodes hold a weak pointer to themselves, and their edges are longer by a word too.
        let is_older = words[1] == address;
        let ([number, height, _, thread], rest) =
            words.get(2 + usize::from(is_older)..)?.split_first_chunk().map(|(first, rest)| (*first, rest))?;
        let [edges, end] = *rest.get(MUTEX_WORDS..)?.first_chunk()?;
        let (edge_words, bytes) = (2 + usize::from(is_older), end.checked_sub(edges)?);
        let saver = (number != usize::MAX).then(|| Saver::new(number as u64, thread as u64, false));
        let node =
            Self { address, saver, height: height as u64, edges, edge_count: bytes / 8 / edge_words, edge_words };
        (bytes.is_multiple_of(8 * edge_words) && node.edge_count <= MOST_EDGES).then_some(node)
    }

    fn next(self) -> impl Iterator<Item = usize> {
        foreign::words(self.edges, self.edge_count * self.edge_words).step_by(self.edge_words).filter(|&next| next != 0)
    }
}

#[derive(Default)]
pub struct Graphs {
    roots: Vec<(Node, Keeper)>,
    /// By address.
    nodes: Map<Node>,
    /// By [`Saver::node`].
    keepers: Map<Keeper>,
}

impl Graphs {
    pub fn add_root(&mut self, address: usize, kind: KeeperKind, path: Path) -> Option<()> {
        let kind = if kind == KeeperKind::Variable { KeeperKind::Graph } else { kind };
        let keeper = Keeper { kind, path, strength: Strength::Holds };
        Node::read(address).map_or(Some(()), |node| heap::push(&mut self.roots, (node, keeper)))
    }

    /// A backward pass makes its nodes drop what they saved, and nothing here shows whether it has. So a block that one
    /// may have released goes to a graph only when `is_last`, once no variable has claimed it.
    pub fn follow(&mut self, claims: &mut Claims, deadline: &mut Deadline, is_last: bool) -> Option<()> {
        let is_intact = |claim: &Claim| {
            is_newer(claim.block.savers[1], &AT_BACKWARD) || (claim.block.in_phase() && !claim.run_backward)
        };
        let is_open = |claim: &Claim| match claim.keeper {
            None => claim.is_saved() && (is_last || is_intact(claim)),
            Some(keeper) => keeper.strength == Strength::SmallView && claim.is_saved() && is_intact(claim),
        };
        if !claims.all.iter().any(is_open) {
            return Some(());
        }
        let outcome = self.visit_roots(deadline);
        for claim in claims.all.iter_mut().filter(|claim| is_open(claim)) {
            let nodes = (0..=MOST_WRAPPING_NODES).flat_map(|later| claim.block.savers.map(|saver| saver.node(later)));
            if let Some(keeper) = { nodes }.find_map(|node| self.keepers.get(node)) {
                claim.offer(keeper);
            }
        }
        outcome
    }

    /// The keeper of the first of these addresses that is a node's.
    pub fn keeper_among(
        &mut self,
        mut addresses: impl Iterator<Item = usize>,
        deadline: &mut Deadline,
    ) -> Option<Keeper> {
        self.visit_roots(deadline)?;
        addresses.find_map(|address| self.keepers.get(self.nodes.get(address as u64)?.saver?.node(0)))
    }

    /// Of tensors from earlier passes the oldest goes first: it carries a graph on, where the later ones only lead to it.
    /// Within the running pass the newest does, so that the pass is one keeper.
    fn visit_roots(&mut self, deadline: &mut Deadline) -> Option<()> {
        let rank = |saver: Saver| {
            let since_pass_began = i64::from(saver.0.wrapping_sub(AT_PASS.load(Relaxed)) as i32);
            (since_pass_began > 0, -since_pass_began.abs())
        };
        let mut roots = core::mem::take(&mut self.roots);
        roots.sort_unstable_by_key(|(node, keeper)| {
            (keeper.kind == KeeperKind::Native, node.saver.map(rank), keeper.path.0)
        });
        roots.into_iter().try_for_each(|(node, keeper)| self.visit(node, keeper, deadline))
    }

    fn visit(&mut self, root: Node, keeper: Keeper, deadline: &mut Deadline) -> Option<()> {
        let mut todo = heap::collect([root])?;
        while let Some(node) = todo.pop() {
            deadline.tick()?;
            if self.nodes.add(node.address as u64, node)? {
                node.saver.map(|saver| self.keepers.add(saver.node(0), keeper));
                let new = node.next().filter(|&next| self.nodes.get(next as u64).is_none());
                new.filter_map(Node::read).try_for_each(|next| heap::push(&mut todo, next))?;
            }
        }
        Some(())
    }

    /// Marks these parameters' gradients, and the blocks that are saved by nodes which lead to no other leaf.
    pub fn mark_unused_gradients(
        &self,
        claims: &mut Claims,
        parameters: impl Iterator<Item = (Autograd, Path)>,
        deadline: &mut Deadline,
    ) -> Option<()> {
        let (mut by_address, mut by_node, mut gradients) = (Map::default(), Map::default(), Map::default());
        for (autograd, model) in parameters {
            autograd
                .accumulators
                .into_iter()
                .try_for_each(|address| by_address.replace(address as u64, model).map(drop))?;
            autograd.gradient_block.map(|key| gradients.replace(key.as_address(), model));
        }
        if by_address.is_empty() {
            return Some(());
        }
        let mut nodes = heap::collect(self.nodes.values())?;
        nodes.sort_unstable_by_key(|node| node.height);
        for (node, saver) in nodes.into_iter().filter_map(|node| Some((node, node.saver?))) {
            deadline.tick()?;
            let models = node.next().map(|next| by_address.get(next as u64));
            if let Some(model) = models.reduce(|first, other| other.and(first)).flatten() {
                by_address.replace(node.address as u64, model)?;
                by_node.replace(saver.node(0), model)?;
            }
        }
        for claim in &mut claims.all {
            let [first, last] = claim.block.savers.map(|saver| by_node.get(saver.node(0)));
            let is_saved = claim.block.category() == Some(Category::Activations);
            claim.unused_gradient_of = gradients.get(claim.key.as_address()).or(first.and(last).filter(|_| is_saved));
        }
        Some(())
    }
}

pub fn mark_earlier_steps(claims: &mut Claims) {
    for claim in &mut claims.all {
        claim.from_earlier_step = claim.is_saved() && !is_newer(claim.block.savers[1], &AT_STEP);
    }
}

fn is_newer(saver: Saver, mark: &AtomicU32) -> bool {
    let mark = Saver(mark.load(Relaxed));
    mark == Saver::NONE || saver.is_after(mark)
}
