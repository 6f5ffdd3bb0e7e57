//! The order in which variables get to name a block: the user's own before a library's, and garbage last.

use alloc::vec::Vec;

use gpualloc_account::heap;

use super::framework::Framework;
use super::garbage::{self, Among};
use super::paths::{NO_PATH, Step};
use super::seen::Seen;
use super::source::{is_users_file, is_users_module};
use super::walk::Walk;
use crate::stack::python::{Frame, Gil, Object};

/// Of all threads: the oldest thread first, and of each the outermost frame.
pub fn frames(gil: &Gil) -> Option<Vec<Frame>> {
    let (mut frames, mut is_whole) = (Vec::new(), true);
    let are_read = gil.all_frames(|frame| is_whole &= heap::push(&mut frames, *frame).is_some());
    frames.reverse();
    (are_read && is_whole).then_some(frames)
}

/// Follows the variables of the frames and of the user's modules. Unless it `is_thorough`, it ends as soon as the
/// framework has seen enough.
pub fn walk_program<'a, F: Framework>(
    walk: &mut Walk<'a, '_, F>,
    frames: &'a [Frame],
    is_thorough: bool,
) -> Option<()> {
    let gil = walk.gil;
    // Globals are reached only by their names. Otherwise any function's frame would lead to them.
    let of_frames = frames.iter().filter_map(|frame| gil.globals(frame));
    for globals in gil.modules().map(|(_, globals)| globals).chain(of_frames) {
        walk.seen.insert(globals.address())?;
    }
    let is_users = |frame: &&Frame| is_users_file(&frame.name_and_file()[1]);
    let (mut opened, is_enough) = (Seen::default(), |walk: &Walk<F>| !is_thorough && walk.is_settled());
    frames.iter().filter(is_users).try_for_each(|frame| add_frame(walk, frame, Some(&mut opened)))?;
    walk.run()?;
    if !is_enough(walk) {
        add_modules(walk, |is_users, globals| is_users && !opened.contains(globals.address()))?;
        walk.run()?;
        frames.iter().filter(|frame| !is_users(frame)).try_for_each(|frame| add_frame(walk, frame, None))?;
        walk.run()?;
    }
    Some(())
}

/// Seeks the keepers of the remaining blocks, the cheapest way first. Most of a heap is the libraries' code, which seldom
/// keeps a block.
pub fn walk_rest<'a, F: Framework>(walk: &mut Walk<'a, '_, F>, frames: &'a [Frame]) -> Option<()> {
    for stage in 0..6 {
        match stage {
            _ if walk.are_blocks_settled() => break,
            0 => walk.run_large()?,
            1 => garbage::walk_unreached(walk, frames, Among::Newest)?,
            2 if walk.is_rough => walk.run_all_graphs()?,
            2 => {}
            // A library hardly keeps the whole of a tensor of which the program has a slice.
            3 if walk.is_rough && walk.have_blocks_keepers() => break,
            3 => {
                add_modules(walk, |is_users, _| !is_users)?;
                walk.run()?;
            }
            4 => walk.run_large()?,
            _ => garbage::walk_unreached(walk, frames, Among::All)?,
        }
    }
    Some(())
}

/// `is_wanted` is told whether a module is the user's, and its globals.
fn add_modules<F: Framework>(walk: &mut Walk<F>, mut is_wanted: impl FnMut(bool, Object) -> bool) -> Option<()> {
    let gil = walk.gil;
    for (name, globals) in gil.modules() {
        let is_main = gil.ascii(name) == b"__main__";
        if is_wanted(is_users_module(gil, name, globals), globals) {
            add_globals(walk, Some(name).filter(|_| !is_main), globals)?;
        }
    }
    Some(())
}

/// `opened` is given for a frame of the user's, and has the globals that have been added already.
fn add_frame<'a, F: Framework>(walk: &mut Walk<'a, '_, F>, frame: &'a Frame, opened: Option<&mut Seen>) -> Option<()> {
    let gil = walk.gil;
    if let Some((opened, globals)) = opened.zip(gil.globals(frame))
        && opened.insert(globals.address())?
    {
        add_globals(walk, None, globals)?;
    }
    let function = walk.paths.child(NO_PATH, Step::Function(frame))?;
    let mut variables = gil.variables(frame).filter_map(|(name, value)| Some((name, gil.out_of_cell(value)?)));
    variables.try_for_each(|(name, value)| walk.add_root(function, Step::Variable(name), value))
}

fn add_globals<'a, F: Framework>(
    walk: &mut Walk<'a, '_, F>,
    module: Option<Object<'a>>,
    globals: Object<'a>,
) -> Option<()> {
    let parent = module.map_or(Some(NO_PATH), |name| walk.paths.child(NO_PATH, Step::Variable(name)))?;
    walk.gil.items(globals).try_for_each(|(name, value)| {
        walk.deadline.tick()?;
        walk.add_root(parent, if module.is_some() { Step::Attribute(name, 0) } else { Step::Variable(name) }, value)
    })
}
