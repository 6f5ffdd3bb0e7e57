//! A hooked call, and how it goes on to the real function.

use crate::arch::Registers;

#[repr(transparent)]
pub struct Call(pub Registers);

/// The real function's result.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Returned(pub u64);

impl Returned {
    // The driver and the runtime agree on these.
    pub const NOT_INITIALIZED: Self = Self(3);

    pub fn succeeded(self) -> bool {
        self.0 as u32 == 0
    }

    pub fn out_of_memory(self) -> bool {
        self.0 as u32 == 2
    }

    /// The driver has run its exit handler, and serves nothing more.
    pub fn after_shutdown(self) -> bool {
        self.0 as u32 == 4
    }
}

/// The type of a size or a device pointer in one variant of a function.
pub trait Width: Copy + Into<u64> {
    /// The rest of the register is undefined.
    fn narrow(register: u64) -> u64 {
        register & (u64::MAX >> (64 - 8 * size_of::<Self>()))
    }
}

impl Width for u32 {}
impl Width for u64 {}

impl Call {
    /// For an event that did not come through a hook. It has Python frames or none.
    pub const WITHOUT_CALLER: Self = Self(Registers::ZERO);

    /// Only for a function that takes no more than the integers and pointers that fit in registers. All of those
    /// registers are passed on, so it gets the caller's arguments whatever its signature.
    pub fn forward(&self) -> Returned {
        // SAFETY: the caller meant to make this very call.
        Returned(unsafe { self.0.call(self.target()) })
    }

    /// The real function.
    pub fn target(&self) -> usize {
        self.0.scratch
    }

    pub fn set_target(&mut self, target: usize) {
        self.0.scratch = target;
    }

    pub fn return_address(&self) -> usize {
        self.0.return_address
    }

    /// Where it lies on the stack.
    pub fn address(&self) -> usize {
        core::ptr::from_ref(self) as usize
    }

    pub fn argument<W: Width>(&self, index: usize) -> u64 {
        W::narrow(self.0.argument(index))
    }

    /// What an argument points to, or None for a null pointer.
    ///
    /// # Safety
    /// The real function must have used it as a `T`, or be about to.
    pub unsafe fn pointee<T>(&self, index: usize) -> Option<T> {
        let pointer = self.argument::<u64>(index) as *const T;
        // SAFETY: the caller's promise.
        (!pointer.is_null()).then(|| unsafe { pointer.read_unaligned() })
    }
}
