//! Finds the function that a caller would have been linked to without this library.
//!
//! `RTLD_NEXT` cannot: frameworks load their libraries locally, and a process can hold two CUDA runtimes.
//! A call that finds no function is lost, so the search works with no memory, and whichever system calls fail.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use gpualloc_account::map::mix;

use super::hook::Hook;
use crate::errno;
use crate::loader::{self, Library};

const SETS: usize = 256;

/// A target, and that target xor its key. A pair that is torn by a race matches no key.
type Entry = [AtomicU64; 2];
static CACHE: [[Entry; 4]; SETS] = [const { [const { [const { AtomicU64::new(0) }; 2] }; 4] }; SETS];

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
    let found = errno::keeping(|| search(hook.symbol.name, loader::containing(caller).map(|image| image.library)))?;
    if let Some(key) = key {
        let set = set_of(key)?;
        let vacant = set.iter().find(|[target, _]| target.load(Relaxed) == 0);
        let [target, check] = vacant.or(set.get((key >> 62) as usize))?;
        target.store(found as u64, Relaxed);
        check.store(found as u64 ^ key, Relaxed);
    }
    Some(found)
}

/// In the loader's order: the global libraries after this one, then the caller and what it depends on. Any other may
/// have been made global since, which the loader does not reveal.
pub fn search(name: &str, caller: Option<Library>) -> Option<usize> {
    let wanted = caller.and_then(|caller| caller.tables().wanted_version(name));
    let defines = |library: &Library| {
        let definition = library.tables().definition(name)?;
        (wanted.is_none() || definition.version.is_none() || definition.version == wanted).then_some(definition.address)
    };
    let in_scope = |caller| loader::find_in_scope(&caller, |library| defines(library).filter(|_| !library.is_global()));
    first_global(defines)
        .or_else(|| in_scope(caller?))
        .or_else(|| first_local(defines))
        .or_else(|| first_definition(name))
}

/// The first in a library that was loaded after this one.
pub fn first_definition(name: &str) -> Option<usize> {
    let defines = |library: &Library| library.address_of(name);
    first_global(defines).or_else(|| first_local(defines))
}

/// Among the global libraries that come after this one.
fn first_global(defines: impl Fn(&Library) -> Option<usize>) -> Option<usize> {
    loader::startup().skip_while(|library| !library.is_ours()).skip(1).find_map(|library| defines(&library))
}

fn first_local(defines: impl Fn(&Library) -> Option<usize>) -> Option<usize> {
    loader::find_map(|library| defines(library).filter(|_| !library.is_global()))
}
