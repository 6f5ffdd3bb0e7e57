//! Finds second copies of a model's weights, and watches whether the program ever uses them.
//!
//! An average of the weights, or an anchor for a penalty, looks just like a forgotten checkpoint until it is used.

use alloc::vec::Vec;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use gpualloc_account::map::{Map, hash_bytes, mix};
use gpualloc_account::{Claims, Key, Path, PathNames, Shape, Tracker, heap};
use gpualloc_model::{Category, KeeperKind};
use gpualloc_stats::layout::Id;
use gpualloc_stats::write::Lock;

use crate::call::Call;
use crate::frameworks::torch::tensors::{self, Tensor};
use crate::keepers::Role;
use crate::process::{self, PerProcess};

/// As many as the stats file can mark as used. The largest are watched, and no others are called copies.
const MOST_COPIES: usize = 16;
/// All but this part of a copy's bytes match the model's weights, and they match at least this part of the model.
const UNMATCHED_PART: u64 = 10;
const PART_OF_MODEL: u64 = 4;

static IS_WATCHING: AtomicBool = AtomicBool::new(false);
static WATCH: PerProcess<Lock<Watch>> = PerProcess::new();

#[derive(Default)]
struct Watch {
    /// The path of the copy, by the key of each of its blocks and the address of each of its modules.
    unused: Map<Id>,
    /// By path: how many steps had ended when it was first seen, or None once it has been used.
    copies: Map<Option<u64>>,
}

/// A tensor that fills its block.
#[derive(Clone, Copy)]
pub struct Weight {
    key: Key,
    path: Path,
    is_of_model: bool,
    /// A hash of its shape and type.
    form: u64,
}

impl Weight {
    pub fn new(key: Key, path: Path, owner: Role, shape: Shape) -> Self {
        let form = shape.extents.into_iter().fold(hash_bytes(shape.dtype.as_bytes()), mix);
        Self { key, path, is_of_model: owner == Role::Model, form }
    }
}

/// The weights at one path.
struct Group {
    path: Path,
    is_model: bool,
    is_running: bool,
    bytes: u64,
    /// Each weight's form, its bytes, and its position among the claims. In order of form.
    members: Vec<(u64, u64, usize)>,
}

impl Group {
    /// Those of its members that can each be paired with another of the model's.
    fn matching(&self, model: &Self) -> impl Iterator<Item = (u64, usize)> {
        let mut others = model.members.iter().map(|&(form, ..)| form).peekable();
        self.members.iter().filter_map(move |&(form, bytes, position)| {
            while others.next_if(|&other| other < form).is_some() {}
            others.next_if_eq(&form).map(|_| (bytes, position))
        })
    }

    fn is_copy_of(&self, model: &Self) -> bool {
        let bytes = || self.matching(model).map(|(bytes, _)| bytes).sum::<u64>();
        self.bytes >= model.bytes / PART_OF_MODEL && bytes() >= self.bytes - self.bytes / UNMATCHED_PART
    }
}

pub fn mark(
    tracker: &Tracker,
    claims: &mut Claims,
    weights: &[Weight],
    modules: &[(usize, Path)],
    is_running: impl Fn(usize) -> bool,
    names: &mut dyn PathNames,
) -> Option<()> {
    let mut running = Map::default();
    modules
        .iter()
        .filter(|(address, _)| is_running(*address))
        .try_for_each(|(_, path)| running.replace(path.0.into(), ()).map(drop))?;
    let groups = groups(claims, weights, |path| running.get(path.0.into()).is_some())?;
    let mut watch = WATCH.of(tracker)?.lock();
    watch.unused.clear();
    for copy in groups.iter().filter(|group| !group.is_running).take(4 * MOST_COPIES) {
        // Before any model has run, tensors that are in no model can still be a copy of one.
        let mut models =
            groups.iter().filter(|model| model.is_running || (model.is_model && !copy.is_model && running.is_empty()));
        let Some(model) = models.find(|model| copy.is_copy_of(model)) else { continue };
        let path = names.name(copy.path).path;
        if watch.copies.len() < MOST_COPIES {
            watch.copies.add(path.0, Some(tracker.process.steps_ended()))?;
        }
        let Some(seen_at) = watch.copies.get(path.0).flatten() else { continue };
        for (_, position) in copy.matching(model) {
            let claim = claims.all.get_mut(position)?;
            claim.copy_of = Some((model.path, seen_at));
            watch.unused.replace(claim.key.as_address(), path)?;
        }
        for &(address, _) in modules.iter().filter(|(_, path)| *path == copy.path) {
            watch.unused.replace(address as u64, path)?;
        }
    }
    IS_WATCHING.store(!watch.unused.is_empty(), Relaxed);
    Some(())
}

/// Largest first. A weight counts only for the path that keeps its block.
fn groups(claims: &Claims, weights: &[Weight], is_running: impl Fn(Path) -> bool) -> Option<Vec<Group>> {
    let mut by_block = Map::default();
    weights.iter().try_for_each(|weight| {
        by_block.add(mix(weight.key.as_address(), u64::from(weight.path.0) << 40), *weight).map(drop)
    })?;
    let (mut groups, mut positions) = (Vec::new(), Map::default());
    for (position, claim) in claims.all.iter().enumerate() {
        let is_weight =
            matches!(claim.block.category(), Some(Category::Parameters | Category::Buffers | Category::Other));
        let Some(keeper) = claim.keeper.filter(|keeper| keeper.kind == KeeperKind::Variable && is_weight) else {
            continue;
        };
        let Some(weight) = by_block.get(mix(claim.key.as_address(), u64::from(keeper.path.0) << 40)) else { continue };
        if positions.add(weight.path.0.into(), groups.len())? {
            let (path, is_model) = (weight.path, weight.is_of_model);
            heap::push(
                &mut groups,
                Group { path, is_model, is_running: is_running(path), bytes: 0, members: Vec::new() },
            )?;
        }
        let group: &mut Group = groups.get_mut(positions.get(weight.path.0.into())?)?;
        group.bytes += claim.block.bytes;
        heap::push(&mut group.members, (weight.form, claim.block.bytes, position))?;
    }
    groups.iter_mut().for_each(|group| group.members.sort_unstable());
    groups.sort_unstable_by_key(|group| (core::cmp::Reverse(group.bytes), group.path.0));
    Some(groups)
}

/// `bump_version(tensor)`, which follows each change in place, and `add_…_input(this, tensor)`, by which most operators
/// take their operands.
pub fn operand<const ARGUMENT: usize>(call: &Call) {
    if IS_WATCHING.load(Relaxed) {
        process::observe(|tracker| {
            // SAFETY: the function is about to read the tensor.
            let block = tensors::layout(tracker)?.block(unsafe { call.pointee::<Tensor>(ARGUMENT) }?)?;
            used(tracker, block.as_address())
        });
    }
}

/// `key` is a block's, or the address of a module that is being called.
pub fn used(tracker: &Tracker, key: u64) -> Option<()> {
    let mut watch = WATCH.of(tracker)?.lock();
    let path = watch.unused.get(key)?;
    watch.unused.retain(|_, other| other != path);
    IS_WATCHING.store(!watch.unused.is_empty(), Relaxed);
    tracker.copy_used(path);
    watch.copies.replace(path.0, None).map(drop)
}
