//! Allocations that failed for lack of memory, each with the state at that instant.
//!
//! An allocator that is refused frees its cache and asks again. So a thread's last refusal stays pending: the next one
//! replaces it, and a success that looks like its retry marks it recovered.

use alloc::vec::Vec;

use gpualloc_model::Layer;
use gpualloc_stats::field;
use gpualloc_stats::layout::{Failure, Id, ParentUsage, Progress, UNKNOWN};
use gpualloc_stats::write::SlotWriter;

use super::Tracker;
use super::evidence::{Evidence, PoolLayout};
use crate::counter_set::CounterSet;
use crate::map::Map;
use crate::{Booking, Caller, Ordinal, Shape, heap};

/// How many failures are kept for each device: the newest, of which recovered ones give way first.
const SLOTS: usize = 16;

#[derive(Clone, Copy, Default)]
struct Slot {
    writer: SlotWriter,
    number: u64,
    recovered: bool,
    counter_set: Id,
    /// The number of its counter set's newest event by then.
    event: u64,
}

#[derive(Clone, Copy, Default)]
struct OnDevice {
    slots: [Slot; SLOTS],
    count: u64,
}

#[derive(Default)]
pub struct Failures {
    by_device: Map<OnDevice>,
    revision: u64,
    pub(super) unsearched: Option<Unsearched>,
    inputs: Option<Inputs>,
    optional: Vec<Optional>,
}

/// A failure that its thread may yet do without.
#[derive(Clone, Copy)]
struct Optional {
    thread: Id,
    counter_set: usize,
    number: u64,
}

/// The latest failure of a pool, until its keepers have been searched for.
#[derive(Clone, Copy)]
pub struct Unsearched {
    pub layer: Layer,
    pub(super) counter_set: usize,
    pub(super) record: Failure,
    /// The number of its counter set's newest event by then.
    pub(super) event: u64,
}

/// The largest tensor that a model has been given in its pass, and in the earlier passes that fitted.
#[derive(Clone, Copy)]
pub struct Inputs {
    pub now: (Shape, u64),
    pub fitted: Option<(Shape, u64)>,
}

impl Failures {
    fn on(&mut self, device: Ordinal) -> Option<&mut OnDevice> {
        self.by_device.get_or_make(device.0.into(), || Some(OnDevice::default()))?;
        self.by_device.get_mut(device.0.into())
    }
}

#[derive(Clone, Copy, Default)]
pub struct PendingFailure {
    /// 0 if there is none.
    number: u64,
    counter_set: usize,
    library: Id,
    bytes: u64,
}

impl PendingFailure {
    pub(super) fn is_some(self) -> bool {
        self.number != 0
    }

    /// A retry asks for the same, or for somewhat less.
    fn is_retried_by(self, counter_set: &CounterSet, library: Id, bytes: u64) -> bool {
        (self.counter_set, self.library) == (counter_set.number, library)
            && (self.bytes / 2..=self.bytes).contains(&bytes)
    }
}

struct Instant {
    failure: Failure,
    evidence: Evidence,
    /// The library that asked.
    library: Id,
    event: u64,
}

impl Tracker<'_> {
    /// They go with any failure until they are set again.
    pub fn set_inputs(&self, inputs: Inputs) {
        self.process.failures.lock().inputs = Some(inputs);
    }

    /// The driver has refused.
    pub fn refused(&self, caller: &impl Caller, bytes: u64, booking: Booking) -> Option<()> {
        self.thread.count_attempt();
        self.failed(caller, bytes, booking, false)
    }

    /// `recovered` is for a request that the pool can do without.
    #[cold]
    pub fn failed(&self, caller: &impl Caller, requested_bytes: u64, booking: Booking, recovered: bool) -> Option<()> {
        self.record_failure(caller, requested_bytes, booking, recovered, None)
    }

    /// Records a pool's failure, with a map of where its free bytes lay.
    pub fn failed_in_pool(
        &self,
        caller: &impl Caller,
        bytes: u64,
        booking: Booking,
        layout: &PoolLayout,
    ) -> Option<()> {
        self.record_failure(caller, bytes, booking, false, Some(layout))
    }

    fn record_failure(
        &self,
        caller: &impl Caller,
        requested_bytes: u64,
        booking: Booking,
        recovered: bool,
        layout: Option<&PoolLayout>,
    ) -> Option<()> {
        let Some(ordinal) = booking.device else { return Some(()) };
        let counter_set = self.process.counter_set(booking.device, booking.layer)?;
        let Instant { failure, mut evidence, library, event } =
            self.state_at_failure(caller, counter_set, ordinal, booking, recovered)?;

        // A pool's failure is the outcome of the refusal that it got from its parent just before.
        let pending = self.thread.failure.take();
        let parent =
            booking.layer.parent().and_then(|parent| self.process.existing_counter_set(booking.device, parent));
        let continues = parent.is_some_and(|parent| parent.number == pending.counter_set)
            || (!booking.layer.is_pool() && pending.is_retried_by(counter_set, library, requested_bytes));
        let replaces = Some(pending.number).filter(|_| pending.is_some() && continues);

        // The failure is recorded even if these two lists cannot be made.
        if let Some(earlier) = self.earlier_failure(ordinal, counter_set.record, replaces).filter(|_| !recovered) {
            self.add_earlier(&mut evidence, counter_set, earlier);
        }
        if let Some((layout, pool_bytes)) = layout.zip(booking.pool_bytes) {
            self.add_map(&mut evidence, counter_set, pool_bytes, layout);
        }
        let inputs = self.process.failures.lock().inputs.filter(|_| booking.layer == Layer::Torch);
        let [request, input, fitted_input] = [
            caller.shape().map(|shape| (shape, requested_bytes)),
            inputs.map(|inputs| inputs.now),
            inputs.and_then(|inputs| inputs.fitted),
        ]
        .map(|tensor| tensor.and_then(|(shape, bytes)| self.shaped(shape, bytes)).unwrap_or_default());
        let failure = Failure { requested_bytes, recovered: recovered.into(), map: evidence.map, ..failure };
        let failure = Failure { request, input, fitted_input, ..failure };
        let number = self.store(ordinal, Instant { failure, evidence, library, event }, replaces)?;
        if booking.layer.is_pool() && !recovered {
            let (layer, record) = (booking.layer, Failure { number, ..failure });
            self.process.failures.lock().unsearched =
                Some(Unsearched { layer, counter_set: counter_set.number, record, event });
        }
        if !booking.layer.is_pool() || booking.layer.is_parent() {
            self.thread.failure.set(PendingFailure {
                number,
                counter_set: counter_set.number,
                library,
                bytes: requested_bytes,
            });
        }
        Some(())
    }

    fn state_at_failure(
        &self,
        caller: &impl Caller,
        counter_set: &'static CounterSet,
        ordinal: Ordinal,
        booking: Booking,
        recovered: bool,
    ) -> Option<Instant> {
        let process = self.process;
        let (_, thread) = self.identify();
        let (at_ns, device_free_bytes) = (process.host.now_ns(), process.host.free_bytes(ordinal).unwrap_or(UNKNOWN));
        let beneath = process.existing_counter_set(booking.device, booking.layer.parent().unwrap_or(Layer::Driver));
        let parent_usage = beneath.map(|counter_set| counter_set.state.lock().as_parent_usage()).unwrap_or_default();
        let layers = Layer::ALL.map(|layer| {
            let counter_set = process.existing_counter_set(booking.device, layer);
            counter_set.map_or(0, |counter_set| counter_set.state.lock().writer.totals().live_bytes)
        });
        let (row, mut state) = self.row(caller, counter_set, booking.label);
        let site = state.rows.row(row)?.site;
        let site = *state.rows.site_mut(site)?;
        let failure = Failure {
            counter_set: counter_set.record,
            site: site.record,
            thread,
            at_ns,
            live_bytes: state.writer.totals().live_bytes,
            device_free_bytes,
            parent_usage: ParentUsage { pool_bytes: booking.pool_bytes.unwrap_or(UNKNOWN), ..parent_usage },
            moment: process.moment(booking.phase),
            layers,
            categories: state.bytes_by_category(),
            // What was growing must be known up to this instant.
            progress: if recovered { Progress::default() } else { state.end_stretch(process) },
            ..Failure::default()
        };
        let mut evidence = Evidence::default();
        evidence.holders = state.holders()?;
        Some(Instant { failure, evidence, library: site.library, event: state.writer.changes() })
    }

    /// The event at which this counter set last failed for good.
    fn earlier_failure(&self, ordinal: Ordinal, counter_set: Id, except: Option<u64>) -> Option<u64> {
        let mut failures = self.process.failures.lock();
        let stands = |slot: &&Slot| slot.counter_set == counter_set && !slot.recovered && Some(slot.number) != except;
        failures.on(ordinal)?.slots.iter().filter(stands).map(|slot| slot.event).max()
    }

    /// Takes the place of the failure that `replaces` numbers, if that is still kept. Gives its own number.
    fn store(
        &self,
        ordinal: Ordinal,
        Instant { failure, evidence, event, .. }: Instant,
        replaces: Option<u64>,
    ) -> Option<u64> {
        let (stats, device) = (self.process.stats, self.process.device(ordinal)?);
        let mut failures = self.process.failures.lock();
        failures.revision += 1;
        let (revision, OnDevice { slots, count }) = (failures.revision, failures.on(ordinal)?);
        let number = replaces.filter(|&number| slots.iter().any(|slot| slot.number == number)).unwrap_or(*count + 1);
        *count = number.max(*count);
        stats.set(device.record, field!(Device.failures), *count);

        let order = |slot: &&mut Slot| (slot.number != number, slot.number != 0, !slot.recovered, slot.number);
        let slot = slots.iter_mut().min_by_key(order)?;
        let (lists, lengths) = (evidence.lists().map(bytemuck::cast_slice), evidence.lists().map(|it| it.len() as u64));
        slot.writer.write(stats, Failure { revision, number, lengths, ..failure }, &lists)?;
        *slot = Slot { number, recovered: failure.recovered != 0, counter_set: failure.counter_set, event, ..*slot };
        Some(number)
    }

    /// The thread's first success since a refusal.
    #[cold]
    pub(super) fn after_failure(&self, counter_set: &CounterSet, library: Id, bytes: u64) -> Option<()> {
        let pending = self.thread.failure.take();
        let device = self.process.counter_set_numbered(pending.counter_set)?.device?;
        // The pool has served the request by other means.
        let served = counter_set.layer.is_pool() && counter_set.device == Some(device) && bytes >= pending.bytes / 2;
        if served || pending.is_retried_by(counter_set, library, bytes) {
            self.recover(device, pending.number)?;
        }
        Some(())
    }

    fn recover(&self, device: Ordinal, number: u64) -> Option<()> {
        let mut failures = self.process.failures.lock();
        failures.unsearched.take_if(|unsearched| unsearched.record.number == number);
        let slot = failures.on(device)?.slots.iter_mut().find(|slot| slot.number == number)?;
        slot.recovered = true;
        self.process.stats.set(slot.writer.record, field!(Failure.recovered), 1u64);
        Some(())
    }

    /// Says that the pool's failure that was just recorded is of a request that the thread may not need.
    pub fn may_do_without(&self) -> Option<()> {
        let mut failures = self.process.failures.lock();
        let Unsearched { counter_set, record, .. } = failures.unsearched?;
        heap::push(&mut failures.optional, Optional { thread: record.thread, counter_set, number: record.number })
    }

    /// An error has reached the program, so they all stand.
    pub fn keep_optional_failures(&self) {
        self.process.failures.lock().optional.clear();
    }

    /// For those of this thread.
    #[cold]
    pub fn settle_optional_failures(&self, are_recovered: bool) -> Option<()> {
        let (_, thread) = self.identify();
        let take_next = || self.process.failures.lock().optional.extract_if(.., |one| one.thread == thread).next();
        for one in core::iter::from_fn(take_next).filter(|_| are_recovered) {
            self.recover(self.process.counter_set_numbered(one.counter_set)?.device?, one.number);
        }
        Some(())
    }
}
