//! A hooked function: its stubs, and what is done when it is called.

use crate::call::{Call, Returned};
use crate::loader::Symbol;

/// It calls [`Call::forward`] once.
type Around = fn(&Call) -> Returned;

#[derive(Clone, Copy)]
pub enum Handler {
    /// Also handed out by `dlsym` and `cuGetProcAddress`. Of those that nest on a thread, the outermost counts.
    Driver(Around),
    /// Handed out like the above, but its handler also runs when it is called inside another hook.
    Resolver(Around),
    /// Reached by its export alone, as are all that follow.
    Library(Around),
    /// A pool's function. Of those that nest on a thread, the outermost counts.
    Allocator(Around),
    /// It only reads the arguments. The real function is then reached by a jump, so it may take arguments on the
    /// stack, return anything and throw. It must take no floating-point argument.
    Observer(fn(&Call)),
    /// A framework's function that is forwarded, and has one real function for all callers.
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
}

#[derive(Clone, Copy)]
pub struct Destination {
    pub hook: &'static Hook,
    /// The address of the real function.
    pub target: usize,
    /// For a function of the driver: which copy of the driver has it.
    pub copy: usize,
}
