//! Finds the function that a caller would have been linked to without this library.
//!
//! `RTLD_NEXT` cannot: frameworks load their libraries locally, and a process can hold two CUDA runtimes.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use gpualloc_account::map::mix;

use super::dispatch::Hook;
use crate::errno;
use crate::loader::{self, Module};

const SETS: usize = 256;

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
    let found = errno::keeping(|| search(hook.symbol.name, loader::containing(caller).map(|image| image.module)))?;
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
pub fn search(name: &str, caller: Option<Module>) -> Option<usize> {
    let wanted = caller.and_then(|caller| caller.tables().wanted_version(name));
    let defines = |module: &Module| {
        let definition = module.tables().definition(name)?;
        (wanted.is_none() || definition.version.is_none() || definition.version == wanted).then_some(definition.address)
    };
    after_ours(loader::startup()).iter().find_map(defines).or_else(|| {
        let all = loader::all();
        let local = |module: &&Module| !module.is_global();
        let in_scope = caller.and_then(|caller| loader::dependencies(&caller, &all)).unwrap_or_default();
        in_scope.iter().filter(local).chain(after_ours(&all)).find_map(defines).or_else(|| first_in(&all, name))
    })
}

/// The first definition in a module that was loaded after this one.
pub fn first_in(modules: &[Module], name: &str) -> Option<usize> {
    after_ours(modules).iter().find_map(|module| module.address_of(name))
}

fn after_ours(modules: &[Module]) -> &[Module] {
    modules.iter().position(Module::is_ours).and_then(|ours| modules.get(ours + 1..)).unwrap_or_default()
}
