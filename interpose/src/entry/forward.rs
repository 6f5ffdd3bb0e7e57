//! Finds the function that a caller would have been linked to without this library.
//!
//! `RTLD_NEXT` cannot: frameworks load their libraries locally, and a process can hold two CUDA runtimes.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::call::Hook;
use crate::loader::{self, Module};
use crate::map::mix;
use crate::thread;

const SETS: usize = 256;
const MOST_DEPENDENCIES: usize = 256;

/// A target, and that target xor its key. A pair that is torn by a race matches no key.
type Entry = [AtomicU64; 2];
static CACHE: [[Entry; 4]; SETS] = [const { [const { [const { AtomicU64::new(0) }; 2] }; 4] }; SETS];

#[inline]
pub fn target(hook: &'static Hook, caller: usize) -> Option<usize> {
    let key =
        loader::epoch().map(|epoch| mix(epoch << 32 ^ (hook as *const Hook as u64).rotate_left(17), caller as u64));
    let cached = key.and_then(|key| {
        set_of(key)?.iter().find_map(|[target, check]| {
            let target = target.load(Relaxed);
            (target ^ check.load(Relaxed) == key).then_some(target as usize)
        })
    });
    cached.or_else(|| search_and_cache(hook, caller, key))
}

fn set_of(key: u64) -> Option<&'static [Entry; 4]> {
    CACHE.get(key as usize % SETS)
}

#[cold]
fn search_and_cache(hook: &Hook, caller: usize, key: Option<u64>) -> Option<usize> {
    // The loader's lock is recursive, and holding it throughout keeps every module in place.
    let found = thread::keeping_errno(|| loader::find(|_| Some(search(hook.symbol.name, caller))))??;
    if let Some(key) = key {
        let set = set_of(key)?;
        let vacant = set.iter().find(|[target, _]| target.load(Relaxed) == 0);
        let [target, check] = vacant.or(set.get((key >> 62) as usize))?;
        target.store(found as u64, Relaxed);
        check.store(found as u64 ^ key, Relaxed);
    }
    Some(found)
}

/// In the loader's order: the global modules after this one, then the caller and what it depends on. Any other may
/// have been made global since, which the loader does not reveal.
fn search(name: &str, caller: usize) -> Option<usize> {
    let caller = loader::containing(caller);
    let wanted = caller.and_then(|caller| caller.wanted_version(name));
    let ours = loader::find(|module| module.is_ours().then_some(module.position))?;
    let defines = |module: &Module| {
        let definition = module.definition(name).filter(|_| module.position > ours)?;
        (wanted.is_none() || definition.version.is_none() || definition.version == wanted).then_some(definition.address)
    };
    loader::find(|module| module.is_global().then(|| defines(module))?)
        .or_else(|| among_dependencies(caller?, defines))
        .or_else(|| loader::find(defines))
        .or_else(|| loader::find(|module| module.address_of(name).filter(|_| module.position > ours)))
}

/// Breadth first, starting with `root` itself.
pub fn among_dependencies<T>(root: Module, visit: impl Fn(&Module) -> Option<T>) -> Option<T> {
    let mut queue = [root.position as u16; MOST_DEPENDENCIES];
    let (mut next, mut length) = (0, 1);
    while let Some(&position) = queue.get(..length)?.get(next) {
        next += 1;
        let module = loader::at(position.into())?;
        if let Some(found) = visit(&module) {
            return Some(found);
        }
        for needed in module.needed() {
            if let Some(position) = loader::position_of(needed).map(|position| position as u16)
                && !queue.get(..length)?.contains(&position)
                && let Some(slot) = queue.get_mut(length)
            {
                *slot = position;
                length += 1;
            }
        }
    }
    None
}
