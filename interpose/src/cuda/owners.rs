//! Which context owns a block. Any context that `cuCtxCreate` did not make is a primary one, or acts as one.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicU64};

use gpualloc_stats::field;
use gpualloc_stats::write::Lock;

use super::process::MAX_DEVICES;
use super::{Layer, Place, Tracker};
use crate::driver::{self, Ordinal};
use crate::heap;

/// A context: first the primary ones by device, then the created ones by slot.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Owner(pub u16);

impl Owner {
    pub const NONE: Self = Self(0);
    const FIRST_CREATED: usize = 1 + MAX_DEVICES;

    fn primary(device: Ordinal) -> Self {
        Self((device.0 as u16).wrapping_add(1))
    }

    fn slot(self) -> Option<usize> {
        usize::from(self.0).checked_sub(Self::FIRST_CREATED)
    }
}

#[derive(Clone, Copy)]
pub struct Context {
    device: Ordinal,
    owner: Owner,
}

/// A slot is vacant when it has no uses.
struct Created {
    handle: u64,
    uses: u32,
}

/// Changes whenever a handle may have changed its meaning. It is never reset, so that what a forked thread remembers
/// from its parent is stale too.
static VERSION: AtomicU64 = AtomicU64::new(1);

#[derive(Default)]
pub struct Contexts {
    created: Lock<Vec<Created>>,
    /// The devices whose primary context may own blocks, as bits.
    used_primaries: AtomicU64,
    ending: AtomicU32,
}

/// While it lasts, the driver may have freed blocks that are still in the ledger.
pub struct Ending<'a>(&'a AtomicU32);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

impl Contexts {
    pub fn ending(&self) -> Ending<'_> {
        self.ending.fetch_add(1, SeqCst);
        Ending(&self.ending)
    }

    #[inline]
    pub(super) fn any_ending(&self) -> bool {
        self.ending.load(Acquire) != 0
    }
}

impl Tracker<'_> {
    #[inline(always)]
    pub fn in_current_context(&self, layer: Layer) -> Option<Place> {
        let (handle, version) = (driver::current_context()?, VERSION.load(Acquire));
        let context = match self.thread.context.get() {
            (known, known_version, context) if (known, known_version) == (handle, version) => context,
            _ => self.learn_context(handle, version)?,
        };
        let device = (layer != Layer::Pinned).then_some(context.device);
        Some(Place { device, layer, owner: context.owner, ..Place::PINNED })
    }

    #[cold]
    fn learn_context(&self, handle: u64, version: u64) -> Option<Context> {
        let device = driver::current_device()?;
        let owner = self.created_context(handle).unwrap_or(Owner::primary(device));
        self.process.device(device)?;
        self.process.contexts.used_primaries.fetch_or(1u64.checked_shl(device.0)?, Relaxed);
        let context = Context { device, owner };
        self.thread.context.set((handle, version, context));
        Some(context)
    }

    pub fn created_context(&self, handle: u64) -> Option<Owner> {
        let created = self.process.contexts.created.lock();
        let slot = created.iter().position(|context| context.handle == handle && context.uses > 0)?;
        (slot + Owner::FIRST_CREATED).try_into().ok().map(Owner)
    }

    /// `created` is the handle of a context that is not the primary one.
    pub fn context_made(&self, device: Ordinal, created: Option<u64>) -> Option<()> {
        self.process.segment.set(self.process.device(device)?.record, field!(Device.has_context), 1u64);
        if let Some(handle) = created {
            let mut created = self.process.contexts.created.lock();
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

    pub fn context_attached(&self, handle: u64) -> Option<()> {
        if let Some(slot) = self.created_context(handle).and_then(Owner::slot) {
            self.process.contexts.created.lock().get_mut(slot)?.uses += 1;
        }
        Some(())
    }

    pub fn context_dropped(&self, owner: Owner, whatever_uses: bool) -> Option<()> {
        let (created, slot) = (&self.process.contexts.created, owner.slot()?);
        let uses = if whatever_uses { 0 } else { created.lock().get(slot)?.uses.saturating_sub(1) };
        if uses == 0 {
            self.free_all(owner);
        }
        created.lock().get_mut(slot)?.uses = uses;
        VERSION.fetch_add(1, SeqCst);
        Some(())
    }

    pub fn primary_ended(&self, device: Ordinal) -> Option<()> {
        let bit = 1u64.checked_shl(device.0)?;
        if self.process.contexts.used_primaries.fetch_and(!bit, Relaxed) & bit != 0 {
            VERSION.fetch_add(1, SeqCst);
            self.free_all(Owner::primary(device));
        }
        Some(())
    }

    fn free_all(&self, owner: Owner) {
        self.process.ledger.take_all(owner, |block| {
            self.freed(block);
        });
    }
}
