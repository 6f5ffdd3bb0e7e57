//! Takes a call from a stub, finds the real function, and gives both to the hook's handler.

use super::hook::{Destination, Handler, Hook};
use super::routes::Route;
use super::{forward, nesting};
use crate::arch::{Outcome, define_enter};
use crate::call::{Call, Returned};
use crate::driver;

/// What a stub adds to the address that it passes.
pub const BY_EXPORT: usize = 0;
pub const BY_WRAPPER: usize = 1;
pub const BY_ROUTE: usize = 2;
const MARK: usize = 3;

impl Hook {
    #[inline(always)]
    fn behind_export(&'static self, caller: usize) -> Option<usize> {
        match self.handler {
            Handler::Observer(_) | Handler::Framework(_) | Handler::Libc(_) => self.for_all_callers(),
            _ => forward::target(self, caller),
        }
    }

    /// Such a function has thousands of callers. If two libraries define it, their callers are given routes.
    #[inline(always)]
    fn for_all_callers(&self) -> Option<usize> {
        self.symbol.resolve(forward::first_definition)
    }
}

define_enter!(enter, dispatch);

extern "C" fn dispatch(call: &mut Call) -> Outcome {
    // Only a weak reference can lead here with nothing behind it.
    let Some(Destination { hook, target, copy }) = destination(call) else {
        return returning(Returned::NOT_INITIALIZED);
    };
    call.set_target(target);
    match hook.handler {
        Handler::Observer(observe) => {
            observe(call);
            Outcome { value: 0, jump: target }
        }
        Handler::Driver(handler) => returning(nesting::in_driver(call, |call| {
            driver::ask_copy(copy);
            handler(call)
        })),
        Handler::Allocator(handler) => returning(nesting::in_allocator(call, handler)),
        Handler::Resolver(handler)
        | Handler::Library(handler)
        | Handler::Framework(handler)
        | Handler::Libc(handler) => returning(handler(call)),
    }
}

/// What [`dispatch`] does for the export of a [`Handler::Observer`].
#[inline(always)]
pub fn observe(hook: &Hook, call: &Call, handler: impl FnOnce(&Call)) -> Outcome {
    let Some(target) = hook.for_all_callers() else { return returning(Returned::NOT_INITIALIZED) };
    handler(call);
    Outcome { value: 0, jump: target }
}

#[inline(always)]
fn destination(call: &Call) -> Option<Destination> {
    let (address, mark) = (call.0.tag & !MARK, call.0.tag & MARK);
    // SAFETY: a stub passes the address of a static, and its mark says of which type.
    let hook = unsafe {
        if mark == BY_ROUTE {
            return (*(address as *const Route)).get();
        }
        &*(address as *const Hook)
    };
    let target =
        if mark == BY_EXPORT { hook.behind_export(call.return_address()) } else { driver::function(&hook.symbol, 0) };
    Some(Destination { hook, target: target?, copy: 0 })
}

#[inline(always)]
fn returning(returned: Returned) -> Outcome {
    Outcome { value: returned.0, jump: 0 }
}
