//! The thread's device, and the primary contexts that the runtime makes on demand.

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use gpualloc_sim_machine::MAX_CARDS;

use crate::errors::{Error, Outcome};

/// The primary contexts that this runtime has retained.
static RETAINED: [AtomicUsize; MAX_CARDS] = [const { AtomicUsize::new(0) }; MAX_CARDS];

thread_local! {
    static CHOSEN: Cell<i32> = const { Cell::new(0) };
}

pub fn initialise() -> Outcome {
    driver!(cuInit @ 2000 (0u32))
}

/// The device of the thread's context, which the driver's own calls may have set.
fn of_context() -> Outcome<Option<i32>> {
    initialise()?;
    let mut ordinal = 0;
    match driver!(cuCtxGetDevice @ 2000 (&raw mut ordinal)) {
        Err(Error::NO_CONTEXT | Error::CONTEXT_IS_DESTROYED) => Ok(None),
        outcome => outcome.map(|()| Some(ordinal)),
    }
}

pub fn device() -> Outcome<i32> {
    Ok(of_context()?.unwrap_or(CHOSEN.get()))
}

pub fn ensure() -> Outcome {
    if of_context()?.is_some() { Ok(()) } else { choose(CHOSEN.get()) }
}

pub fn primary(ordinal: i32) -> Outcome<usize> {
    initialise()?;
    let (mut flags, mut active) = (0u32, 0i32);
    driver!(cuDevicePrimaryCtxGetState @ 7000 (ordinal, &raw mut flags, &raw mut active))?;
    let mut context = RETAINED[ordinal as usize].load(SeqCst);
    if context == 0 || active == 0 {
        driver!(cuDevicePrimaryCtxRetain @ 7000 (&raw mut context, ordinal))?;
        if RETAINED[ordinal as usize].swap(context, SeqCst) != 0 {
            driver!(cuDevicePrimaryCtxRelease @ 7000 (ordinal))?;
        }
    }
    Ok(context)
}

pub fn choose(ordinal: i32) -> Outcome {
    let context = primary(ordinal)?;
    CHOSEN.set(ordinal);
    driver!(cuCtxSetCurrent @ 4000 (context))
}

pub fn reset() -> Outcome {
    let ordinal = device()?;
    CHOSEN.set(ordinal);
    driver!(cuDevicePrimaryCtxReset @ 7000 (ordinal))
}
