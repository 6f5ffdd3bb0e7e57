//! Allocations that failed for lack of memory, each with the state at that instant.
//!
//! An allocator that is refused frees its cache and asks again. So a thread's last refusal stays pending: the next one
//! replaces it, and a success that looks like its retry marks it recovered.

use gpualloc_stats::field;
use gpualloc_stats::layout::{Backdrop, Failure, Id, UNKNOWN};

use super::book::Book;
use super::sites::Site;
use super::{Layer, Place, Tracker, now_ns};
use crate::call::Call;
use crate::driver;

/// For each device. The newest are kept, and recovered ones give way first.
const SLOTS: usize = 16;

#[derive(Clone, Copy, Default)]
struct Slot {
    record: Id,
    number: u64,
    recovered: bool,
}

#[derive(Default)]
pub struct Failures {
    slots: [Slot; SLOTS],
    count: u64,
}

#[derive(Clone, Copy, Default)]
pub struct PendingFailure {
    /// 0 if there is none.
    number: u64,
    book: usize,
    library: Id,
    bytes: u64,
}

impl PendingFailure {
    pub(super) fn is_some(self) -> bool {
        self.number != 0
    }

    /// A retry asks for the same, or for somewhat less.
    fn is_retried_by(self, book: &Book, site: Site, bytes: u64) -> bool {
        (self.book, self.library) == (book.number, site.library) && (self.bytes / 2..=self.bytes).contains(&bytes)
    }
}

impl Tracker<'_> {
    /// The driver has refused.
    pub fn refused(&self, call: &Call, bytes: u64, place: Place) -> Option<()> {
        self.count_attempt();
        self.failed(call, bytes, place, false)
    }

    /// `recovered` is for a request that the framework can do without.
    #[cold]
    pub fn failed(&self, call: &Call, requested_bytes: u64, place: Place, recovered: bool) -> Option<()> {
        let (process, segment) = (self.process, &self.process.segment);
        let Some(ordinal) = place.device else { return Some(()) };
        let (book, device) = (process.book(place.device, place.layer)?, process.device(ordinal)?);
        let (_, thread) = self.identify();
        let device_free_bytes = driver::free_bytes(ordinal).unwrap_or(UNKNOWN);
        let beneath = process.existing_book(ordinal, Layer::Driver);
        let backdrop = beneath.map(|book| book.state.lock().as_backdrop(segment)).unwrap_or_default();
        let (site, state) = self.site(call, book, place.layer);
        let (live_bytes, holders) = (state.writer.totals().live_bytes, state.largest_sites(segment));
        drop(state);

        // A framework's failure is the outcome of the refusal that it got just before.
        let pending = self.thread.failure.take();
        let continues = match place.layer.is_framework() {
            true => beneath.is_some_and(|beneath| beneath.number == pending.book),
            false => pending.is_retried_by(book, site, requested_bytes),
        };
        let mut failures = device.failures.lock();
        let kept = pending.is_some() && continues && failures.slots.iter().any(|slot| slot.number == pending.number);
        failures.count += u64::from(!kept);
        let number = if kept { pending.number } else { failures.count };
        segment.set(device.record, field!(Device.failures), failures.count);

        let order = |slot: &&mut Slot| (slot.number != number, slot.number != 0, !slot.recovered, slot.number);
        let slot = failures.slots.iter_mut().min_by_key(order)?;
        let record = if slot.record == Id::NONE { segment.append(Failure::default())? } else { slot.record };
        *slot = Slot { record, number, recovered };
        let failure = Failure {
            number,
            book: book.record,
            site: site.row,
            thread,
            at_ns: now_ns(),
            recovered: recovered.into(),
            requested_bytes,
            live_bytes,
            device_free_bytes,
            backdrop: Backdrop { pool_bytes: place.pool_bytes.unwrap_or(UNKNOWN), ..backdrop },
            holders,
        };
        segment.rewrite(record, failure);
        if !place.layer.is_framework() {
            let pending = PendingFailure { number, book: book.number, library: site.library, bytes: requested_bytes };
            self.thread.failure.set(pending);
        }
        Some(())
    }

    /// The thread's first success since a refusal.
    #[cold]
    pub(super) fn after_failure(&self, book: &Book, site: Site, bytes: u64) -> Option<()> {
        let pending = self.thread.failure.take();
        let device = self.process.book_numbered(pending.book)?.device?;
        // The framework has served the request by other means.
        let served = book.layer.is_framework() && book.device?.ordinal == device.ordinal && bytes >= pending.bytes / 2;
        if served || pending.is_retried_by(book, site, bytes) {
            let mut failures = device.failures.lock();
            let slot = failures.slots.iter_mut().find(|slot| slot.number == pending.number)?;
            slot.recovered = true;
            self.process.segment.set(slot.record, field!(Failure.recovered), 1u64);
        }
        Some(())
    }
}
