//! Sorts out the objects that no variable has led to, as Python's collector would, but without touching them.
//!
//! One that has more references than the others account for is held from outside: by C code, or by a frame's stack of
//! operands. That and all that it reaches is alive. The rest is garbage.

use alloc::vec::Vec;

use gpualloc_account::heap;
use gpualloc_account::map::Map;
use gpualloc_model::KeeperKind;

use super::framework::Framework;
use super::paths::{NO_PATH, Role, Step};
use super::seen::Seen;
use super::walk::Walk;
use crate::stack::python::{Form, Frame, Object};

/// Of the collector's youngest objects, and of the latest to have become old.
const NEWEST: usize = 1 << 14;

/// Whatever is garbage among some objects is garbage. Most of it is new, and that is found in a fraction of the time.
#[derive(Clone, Copy, PartialEq)]
pub enum Among {
    Newest,
    All,
}

pub fn walk_unreached<'a, F: Framework>(walk: &mut Walk<'a, '_, F>, frames: &'a [Frame], among: Among) -> Option<()> {
    let (gil, mut unreached, mut is_whole) = (walk.gil, Vec::new(), true);
    let are_listed = gil.tracked_objects(&mut |object| {
        is_whole = walk.deadline.tick().is_some()
            && (walk.seen.contains(object.address()) || heap::push(&mut unreached, object).is_some());
        is_whole
    });
    if !are_listed || !is_whole {
        return None;
    }
    if among == Among::Newest && unreached.len() > 2 * NEWEST {
        unreached.drain(NEWEST..unreached.len() - NEWEST);
    }
    let mut members = Seen::default();
    unreached.iter().try_for_each(|object| members.insert(object.address()).map(drop))?;
    let held = held_from_outside(walk, &unreached)?;

    held.values().try_for_each(|object| walk.run_if_in_graph(object))?;
    // A list that a comprehension is building has no variable yet, and nor has an exception that is being handled.
    for frame in frames {
        let function = walk.paths.child(NO_PATH, Step::Function(frame))?;
        for object in gil.operands(frame).filter_map(|address| held.get(address as u64)) {
            if walk.class_of(object)?.1 != Role::Array {
                walk.add_root(function, Step::Unnamed(object.class_name()), object)?;
            }
        }
    }
    for exception in held.values().filter(|object| among == Among::All && object.is_exception()) {
        walk.add_root(NO_PATH, Step::Unnamed(exception.class_name()), exception)?;
    }
    let alive = &mut reached_from(walk, heap::collect(held.values())?, &mut members)?;
    walk.run()?;
    walk.run_large()?;

    // An instance says most about a cycle and an array least, so paths start at those in that order.
    unreached.retain(|object| !alive.contains(object.address()));
    unreached.iter().try_for_each(|object| walk.garbage.insert(object.address()).map(drop))?;
    walk.kind = KeeperKind::Garbage;
    for wanted_rank in 0..3 {
        for &object in &unreached {
            walk.deadline.tick()?;
            let (form, role) = walk.class_of(object)?;
            let rank = match form {
                _ if role == Role::Array => 2,
                Form::Frame | Form::Generator => 0,
                Form::Instance | Form::Slotted if gil.has_attributes(object) => 0,
                _ => 1,
            };
            if rank == wanted_rank && !walk.seen.contains(object.address()) {
                walk.add_root(NO_PATH, Step::Unnamed(object.class_name()), object)?;
                walk.run_objects()?;
            }
        }
    }
    walk.kind = KeeperKind::Variable;
    Some(())
}

fn held_from_outside<'a, F: Framework>(walk: &mut Walk<'a, '_, F>, objects: &[Object<'a>]) -> Option<Map<Object<'a>>> {
    let mut unexplained = Map::default();
    for object in objects {
        walk.deadline.tick()?;
        unexplained.replace(object.address() as u64, object.reference_count())?;
    }
    for &object in objects {
        walk.gil.traverse(object, &mut |inner| {
            if let Some(count) = unexplained.get_mut(inner.address() as u64) {
                // From 3.14 on, a generator also shows references that it has only borrowed.
                *count = count.saturating_sub(1);
            }
            walk.deadline.tick().is_some()
        });
        walk.deadline.tick()?;
    }
    let mut held = Map::default();
    for &object in objects.iter().filter(|object| unexplained.get(object.address() as u64) != Some(0)) {
        walk.deadline.tick()?;
        held.replace(object.address() as u64, object)?;
    }
    Some(held)
}

fn reached_from<'a, F: Framework>(
    walk: &mut Walk<'a, '_, F>,
    mut todo: Vec<Object<'a>>,
    members: &mut Seen,
) -> Option<Seen> {
    let (mut reached, mut is_whole) = (Seen::default(), true);
    while let Some(object) = todo.pop().filter(|_| is_whole) {
        if reached.insert(object.address())? {
            walk.gil.traverse(object, &mut |inner| {
                let is_new = members.contains(inner.address());
                is_whole &= walk.deadline.tick().is_some() && (!is_new || heap::push(&mut todo, inner).is_some());
                is_whole
            });
        }
    }
    is_whole.then_some(reached)
}
