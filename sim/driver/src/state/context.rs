//! Contexts, and each thread's stack of current ones.

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use gpualloc_sim_machine::MAX_CARDS;

use super::charge::{Charge, Resident};
use super::device::{self, Device};
use super::handles::Handles;
use super::{heap, lock};
use crate::abi::{Error, Outcome};

const MAX_DEPTH: usize = 64;

pub static CONTEXTS: Handles<&'static Context> = Handles::new(3, Error::InvalidContext);
pub static ARRAYS: Handles<Array> = Handles::new(4, Error::InvalidHandle);
static PRIMARIES: [OnceLock<&'static Context>; MAX_CARDS] = [const { OnceLock::new() }; MAX_CARDS];

// These have no destructors, so that a thread may use CUDA until its very end.
thread_local! {
    static STACK: [Cell<Option<&'static Context>>; MAX_DEPTH] = const { [const { Cell::new(None) }; MAX_DEPTH] };
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Created,
    Primary,
    Green,
}

/// Never freed, since other threads may still have it current.
pub struct Context {
    pub handle: usize,
    pub device: &'static Device,
    pub role: Role,
    active: AtomicBool,
    usage: Mutex<Usage>,
}

#[derive(Default)]
struct Usage {
    count: u32,
    overhead: Option<Resident>,
}

pub struct Array {
    pub context: usize,
    /// None for an array of one level that is not mipmapped.
    pub levels: Option<u32>,
    pub _memory: (Charge, Resident),
}

fn register(device: &'static Device, role: Role) -> Outcome<&'static Context> {
    let make = |handle| Context { handle, device, role, active: AtomicBool::new(false), usage: Mutex::default() };
    CONTEXTS.get(CONTEXTS.insert_with(|handle| Box::leak(Box::new(make(handle)))))
}

pub fn primary(ordinal: i32) -> Outcome<&'static Context> {
    let device = device::device(ordinal)?;
    let slot = &PRIMARIES[ordinal as usize];
    if let Some(context) = slot.get() {
        return Ok(context);
    }
    let context = register(device, Role::Primary)?;
    Ok(slot.get_or_init(|| context))
}

pub fn create(ordinal: i32, role: Role) -> Outcome<&'static Context> {
    let context = register(device::device(ordinal)?, role)?;
    let retained = context.owner().and_then(Context::retain);
    context.active.store(retained.is_ok(), Relaxed);
    retained.map(|()| context).or_else(|error| CONTEXTS.remove(context.handle).and(Err(error)))
}

pub fn top() -> Option<&'static Context> {
    STACK.with(|stack| stack[DEPTH.get().checked_sub(1)?].get())
}

pub fn current() -> Outcome<&'static Context> {
    device::driver()?;
    Some(top().ok_or(Error::InvalidContext)?).filter(|context| context.is_active()).ok_or(Error::ContextIsDestroyed)
}

pub fn push(context: &'static Context) -> Outcome {
    STACK.with(|stack| stack.get(DEPTH.get()).map(|slot| slot.set(Some(context))).ok_or(Error::OutOfMemory))?;
    DEPTH.set(DEPTH.get() + 1);
    Ok(())
}

pub fn pop() -> Option<&'static Context> {
    top().inspect(|_| DEPTH.set(DEPTH.get() - 1))
}

impl Context {
    pub fn is_active(&self) -> bool {
        self.active.load(Relaxed)
    }

    /// The context whose end frees what is allocated in this one.
    pub fn owner(&'static self) -> Outcome<&'static Self> {
        if self.role == Role::Green { primary(self.device.ordinal) } else { Ok(self) }
    }

    pub fn retain(&self) -> Outcome {
        let mut usage = lock(&self.usage);
        if usage.overhead.is_none() {
            // A small MIG instance must have room for more than its context.
            let most_bytes = self.device.card.instance.map_or(u64::MAX, |_| self.device.total_bytes / 8);
            let bytes = device::driver()?.machine.description.context_bytes.min(most_bytes);
            usage.overhead = Some(Resident::take(self.device, bytes)?);
        }
        usage.count += 1;
        self.active.store(true, Relaxed);
        Ok(())
    }

    /// The last release resets the context. Tells whether this was it.
    pub fn release(&self) -> Outcome<bool> {
        let mut usage = lock(&self.usage);
        usage.count = usage.count.checked_sub(1).ok_or(Error::InvalidContext)?;
        if usage.count == 0 {
            self.empty(&mut usage);
        }
        Ok(usage.count == 0)
    }

    pub fn reset(&self) {
        self.empty(&mut lock(&self.usage));
    }

    fn empty(&self, usage: &mut Usage) {
        self.active.store(false, Relaxed);
        heap::free_all_of_context(self.device, self.handle);
        ARRAYS.remove_where(|array| array.context == self.handle);
        usage.overhead = None;
    }

    pub fn destroy(&self) -> Outcome {
        self.reset();
        if top().is_some_and(|context| std::ptr::eq(context, self)) {
            pop();
        }
        CONTEXTS.remove(self.handle).map(drop)
    }
}
