//! Takes a call from a stub, finds the real function, and gives both to the hook's handler.

use super::routes::Route;
use super::{forward, nesting};
use crate::arch::{Outcome, define_enter};
use crate::call::{Call, Returned};
use crate::driver;
use crate::loader::{self, Symbol};

/// What a stub adds to the address that it passes.
pub const BY_EXPORT: usize = 0;
pub const BY_WRAPPER: usize = 1;
pub const BY_ROUTE: usize = 2;
const MARK: usize = 3;

/// It calls [`Call::forward`] once.
type Around = fn(&Call) -> Returned;

#[derive(Clone, Copy)]
pub enum Handler {
    /// Also handed out by `dlsym` and `cuGetProcAddress`. Of those that nest on a thread, the outermost counts.
    Driver(Around),
    /// The same, but it acts at any depth.
    Resolver(Around),
    /// Reached by its export alone, as are all that follow.
    Library(Around),
    /// A pool's function. Of those that nest on a thread, the outermost counts.
    Allocator(Around),
    /// It only reads the arguments. The real function is then reached by a jump, so it may take arguments on the
    /// stack, return anything and throw. It must take no floating-point argument.
    Observer(fn(&Call)),
    /// Like an observer, it has one real function for all callers.
    Framework(Around),
    /// A function of libc, which programs that have nothing to do with CUDA call too.
    Libc(Around),
}

pub struct Hook {
    /// It keeps the real function's address, where that is the same for all callers.
    pub symbol: Symbol,
    pub handler: Handler,
    /// Goes on to what the caller would have been linked to, which may be another interposer.
    pub export: extern "C" fn(),
    /// Goes on to the driver itself. That other interposer gets this one when it looks the function up.
    pub wrapper: extern "C" fn(),
}

impl Hook {
    pub fn is_drivers(&self) -> bool {
        matches!(self.handler, Handler::Driver(_) | Handler::Resolver(_))
    }

    #[inline(always)]
    fn behind_export(&'static self, caller: usize) -> Option<usize> {
        match self.handler {
            Handler::Observer(_) | Handler::Framework(_) => self.for_all_callers(),
            Handler::Libc(_) => self.symbol.resolve(|name| forward::first_in(loader::startup(), name)),
            _ => forward::target(self, caller),
        }
    }

    /// Such a function has thousands of callers. If two libraries define it, their callers are given routes.
    #[inline(always)]
    fn for_all_callers(&self) -> Option<usize> {
        self.symbol.resolve(|name| forward::first_in(&loader::all(), name))
    }
}

define_enter!(enter, dispatch);

extern "C" fn dispatch(call: &mut Call) -> Outcome {
    // Only a weak reference can lead here with nothing behind it.
    let Some((hook, target, copy)) = destination(call) else { return returning(Returned::NOT_INITIALIZED) };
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

/// The hook, the real function, and which copy of the driver has it.
#[inline(always)]
fn destination(call: &Call) -> Option<(&'static Hook, usize, usize)> {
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
    Some((hook, target?, 0))
}

#[inline(always)]
fn returning(returned: Returned) -> Outcome {
    Outcome { value: returned.0, jump: 0 }
}
