//! Which context owns a block. Any context that `cuCtxCreate` did not make is a primary one, or acts as one.

use alloc::vec::Vec;
use core::cell::Cell;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use gpualloc_account::{Booking, Ordinal, Owner, Tracker, heap};
use gpualloc_model::Layer;
use gpualloc_stats::layout::MAX_DEVICES;
use gpualloc_stats::write::Lock;

use crate::arch::per_thread;
use crate::driver;
use crate::process::PerProcess;

/// Owners are numbered from 1: first the primary contexts by device, then the created ones by slot.
const FIRST_CREATED: usize = 1 + MAX_DEVICES;

fn primary(device: Ordinal) -> Owner {
    Owner((device.0 as u16).wrapping_add(1))
}

fn slot_of(owner: Owner) -> Option<usize> {
    usize::from(owner.0).checked_sub(FIRST_CREATED)
}

/// A slot is vacant when it has no uses.
struct Created {
    handle: u64,
    uses: u32,
}

#[derive(Default)]
struct Contexts {
    created: Lock<Vec<Created>>,
    /// The devices whose primary context may own blocks, as bits.
    used_primaries: AtomicU64,
}

static CONTEXTS: PerProcess<Contexts> = PerProcess::new();
/// Changes whenever a handle may have changed its meaning. It is never reset, so that what a forked thread remembers
/// from its parent is stale too.
static VERSION: AtomicU64 = AtomicU64::new(1);

per_thread! {
    /// The context that was current last: its handle with the version, then its device and what it is.
    fn last_context() -> Cell<((u64, u64), (Ordinal, Owner))>;
}

#[inline(always)]
pub fn in_current_context(tracker: &Tracker, layer: Layer) -> Option<Booking> {
    let current = (driver::current_context()?, VERSION.load(Acquire));
    let (device, owner) = match last_context().get() {
        (known, context) if known == current => context,
        _ => learn_context(tracker, current)?,
    };
    Some(Booking { device: (layer != Layer::Pinned).then_some(device), layer, owner, ..Booking::PINNED })
}

#[cold]
fn learn_context(tracker: &Tracker, current @ (handle, _): (u64, u64)) -> Option<(Ordinal, Owner)> {
    let device = driver::current_device()?;
    let owner = created_context(tracker, handle).unwrap_or(primary(device));
    tracker.process.use_device(device)?;
    CONTEXTS.of(tracker)?.used_primaries.fetch_or(1u64.checked_shl(device.0)?, Relaxed);
    last_context().set((current, (device, owner)));
    Some((device, owner))
}

pub fn created_context(tracker: &Tracker, handle: u64) -> Option<Owner> {
    let created = CONTEXTS.of(tracker)?.created.lock();
    let slot = created.iter().position(|context| context.handle == handle && context.uses > 0)?;
    (slot + FIRST_CREATED).try_into().ok().map(Owner)
}

/// `created` is the handle of a context that is not the primary one.
pub fn context_made(tracker: &Tracker, device: Ordinal, created: Option<u64>) -> Option<()> {
    tracker.process.note_context(device)?;
    if let Some(handle) = created {
        let mut created = CONTEXTS.of(tracker)?.created.lock();
        // One that has the same handle is being destroyed on another thread.
        created.iter_mut().filter(|old| old.handle == handle).for_each(|old| old.handle = 0);
        match created.iter_mut().find(|context| context.uses == 0) {
            Some(vacant) => *vacant = Created { handle, uses: 1 },
            None => heap::push(&mut created, Created { handle, uses: 1 })?,
        }
    }
    VERSION.fetch_add(1, SeqCst);
    Some(())
}

pub fn context_attached(tracker: &Tracker, handle: u64) -> Option<()> {
    if let Some(slot) = created_context(tracker, handle).and_then(slot_of) {
        CONTEXTS.of(tracker)?.created.lock().get_mut(slot)?.uses += 1;
    }
    Some(())
}

pub fn context_dropped(tracker: &Tracker, owner: Owner, whatever_uses: bool) -> Option<()> {
    let (created, slot) = (&CONTEXTS.of(tracker)?.created, slot_of(owner)?);
    let uses = if whatever_uses { 0 } else { created.lock().get(slot)?.uses.saturating_sub(1) };
    if uses == 0 {
        tracker.owner_ended(owner);
    }
    created.lock().get_mut(slot)?.uses = uses;
    VERSION.fetch_add(1, SeqCst);
    Some(())
}

pub fn primary_ended(tracker: &Tracker, device: Ordinal) -> Option<()> {
    let bit = 1u64.checked_shl(device.0)?;
    if CONTEXTS.of(tracker)?.used_primaries.fetch_and(!bit, Relaxed) & bit != 0 {
        VERSION.fetch_add(1, SeqCst);
        tracker.owner_ended(primary(device));
    }
    Some(())
}
