//! Sends each library's calls to its own function, in a process that has two of a hooked name, as two CUDA runtimes do.
//!
//! A hook tells its caller by the return address, but after a tail call that is the caller's caller. So once a second
//! definition is loaded, each library that imports the name is given a stub that knows the right target.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use super::hook::{Handler, Hook};
use super::{forward, routes, table};
use crate::arch::{Outcome, define_enter};
use crate::call::Call;
use crate::errno;
use crate::loader::{self, Library, slots};

static WATCHING: AtomicBool = AtomicBool::new(false);
static AMBIGUOUS: AtomicBool = AtomicBool::new(false);

/// What is loaded at the start is global, so all its calls go to the same functions.
pub fn start_watching() {
    WATCHING.store(true, Relaxed);
}

// The start-up code that compilers put in every library calls this if it is defined, for profilers. That happens after
// the library is relocated and before its constructors, while `dlopen` holds the loader's lock.
define_enter!(
    #[cfg_attr(not(test), unsafe(no_mangle))]
    #[cfg_attr(test, allow(dead_code))]
    __gmon_start__,
    loaded
);

extern "C" fn loaded(call: &mut Call) -> Outcome {
    if WATCHING.load(Relaxed) {
        // SAFETY: the loader's lock keeps every library in place.
        errno::keeping(|| unsafe { examine(call.return_address()) });
    }
    Outcome { value: 0, jump: 0 }
}

/// # Safety
/// The caller must hold the loader's lock, unless `inside` is in the executable.
unsafe fn examine(inside: usize) -> Option<()> {
    // SAFETY: the caller's promise. The executable is the first, and the walk ends there.
    let libraries = || unsafe { loader::unchecked() };
    if loader::is_in_executable(inside) {
        return None;
    }
    // The base of gVisor's vDSO lies above the vDSO itself, and can be inside another library.
    let starts_below = |library: &Library| library.base <= inside.min(library.dynamic);
    let new = libraries().filter(starts_below).max_by_key(|library| library.base)?;
    let tables = new.tables();
    let mut defined = watched_hooks().filter(|hook| tables.definition(hook.symbol.name).is_some());
    // SAFETY: the caller's promise.
    unsafe {
        if defined.any(|hook| is_ambiguous(hook, libraries())) {
            AMBIGUOUS.store(true, Relaxed);
            libraries().filter(|library| !library.is_global()).for_each(|library| reroute(&library, libraries));
        } else if AMBIGUOUS.load(Relaxed) {
            reroute(&new, libraries);
        }
    }
    Some(())
}

fn watched_hooks() -> impl Iterator<Item = &'static Hook> {
    table::HOOKS.iter().copied().filter(|hook| !hook.is_drivers() && !matches!(hook.handler, Handler::Libc(_)))
}

/// A global definition serves every library.
fn is_ambiguous(hook: &Hook, libraries: impl Iterator<Item = Library>) -> bool {
    let mut defining = libraries.filter(|library| !library.is_ours() && library.address_of(hook.symbol.name).is_some());
    defining.next().is_some_and(|first| !first.is_global()) && defining.next().is_some()
}

/// # Safety
/// The caller must hold the loader's lock.
unsafe fn reroute<M: Iterator<Item = Library>>(library: &Library, libraries: impl Fn() -> M) {
    // SAFETY: the caller's promise.
    for (slot, name) in unsafe { library.tables().import_slots() } {
        let hook = watched_hooks()
            .find(|hook| hook.symbol.name.as_bytes() == name)
            .filter(|hook| is_ambiguous(hook, libraries()));
        let stub = hook.and_then(|hook| routes::stub(hook, forward::search(hook.symbol.name, Some(*library))?, 0));
        if let Some((hook, stub)) = hook.zip(stub) {
            // SAFETY: the caller's promise, and the stub has the same hook.
            unsafe { slots::replace(library, slot, hook.export as usize, stub) };
        }
    }
}
