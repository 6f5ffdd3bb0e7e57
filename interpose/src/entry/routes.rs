//! Spare stubs, each of which can be given a hook and a fixed target.
//!
//! A hook's own two stubs serve one function. A process that has two of that name needs these.

use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use super::dispatch::{BY_ROUTE, enter};
use super::hook::{Destination, Hook};
use crate::arch::{define_numbered_stubs, numbered_stub};

const COUNT: usize = 512;

pub struct Route {
    /// Written last, so a route whose hook is set is whole.
    hook: AtomicPtr<Hook>,
    target: AtomicUsize,
    copy: AtomicUsize,
}

static ROUTES: [Route; COUNT] =
    [const { Route { hook: AtomicPtr::new(ptr::null_mut()), target: AtomicUsize::new(0), copy: AtomicUsize::new(0) } };
        COUNT];
static USED: AtomicUsize = AtomicUsize::new(0);

define_numbered_stubs!(stubs, COUNT, ROUTES, Route, BY_ROUTE, enter);

impl Route {
    pub fn get(&self) -> Option<Destination> {
        // SAFETY: it is null or a static.
        let hook = unsafe { self.hook.load(Acquire).as_ref() }?;
        Some(Destination { hook, target: self.target.load(Relaxed), copy: self.copy.load(Relaxed) })
    }
}

/// None once all are in use.
pub fn stub(hook: &'static Hook, target: usize, copy: usize) -> Option<usize> {
    let is_same = |route: &Route| {
        route.get().is_some_and(|own| ptr::eq(own.hook, hook) && (own.target, own.copy) == (target, copy))
    };
    let index = ROUTES.iter().take(USED.load(Relaxed)).position(is_same).or_else(|| {
        let index = USED.fetch_add(1, Relaxed);
        let route = ROUTES.get(index)?;
        route.target.store(target, Relaxed);
        route.copy.store(copy, Relaxed);
        route.hook.store(ptr::from_ref(hook).cast_mut(), Release);
        Some(index)
    })?;
    Some(numbered_stub(stubs, index))
}
