//! All that one process counts in, and the making of its devices and counter sets on first use.

use core::ffi::CStr;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use gpualloc_model::{Layer, Phase};
use gpualloc_stats::field;
use gpualloc_stats::layout::{self, Id, MAX_COUNTER_SETS, MAX_DEVICES, Moment, Progress, StepEnd};
use gpualloc_stats::write::{Lock, StatsFile};
use once_cell::race::OnceRef;

use crate::counter_set::CounterSet;
use crate::ledger::Ledger;
use crate::{DeviceProperties, Host, Names, Ordinal, heap};

pub struct Process {
    pub stats: &'static StatsFile,
    pub names: Names,
    /// Sites have stacks.
    pub stacks: bool,
    pub(crate) host: &'static dyn Host,
    pub(crate) ledger: Ledger,
    counts: Counts,
    making: Lock<()>,
    /// Those of [`Layer::NAMED`].
    pool_names: [OnceRef<'static, &'static CStr>; Layer::NAMED.len()],
    devices: &'static [OnceRef<'static, Device>],
    /// By device and layer, after the counter sets that belong to no device.
    counter_sets: &'static [OnceRef<'static, CounterSet>],
}

#[derive(Default)]
struct Counts {
    steps: AtomicU64,
    passes: AtomicU64,
    backward_passes: AtomicU64,
    /// One more than the pass in which the last backward pass began.
    pass_of_backward: AtomicU64,
    captures: AtomicU64,
    /// Of all counter sets. Each adds its own only when a stretch ends, which spares every event a shared write.
    allocs: AtomicU64,
    frees: AtomicU64,
}

pub(crate) struct Device {
    pub ordinal: Ordinal,
    pub record: Id,
    uuid: [u8; 16],
}

impl Process {
    pub(crate) fn new(stats: StatsFile, host: &'static dyn Host, stacks: bool) -> Option<Self> {
        let stats = heap::leak(stats)?;
        Some(Self {
            stats,
            names: Names::new(stats),
            stacks,
            host,
            ledger: Ledger::new()?,
            counts: Counts::default(),
            making: Lock::default(),
            pool_names: Default::default(),
            devices: heap::collect((0..MAX_DEVICES).map(|_| OnceRef::new()))?.leak(),
            counter_sets: heap::collect((0..MAX_COUNTER_SETS).map(|_| OnceRef::new()))?.leak(),
        })
    }

    /// The layers that the program has named, in the order in which it did.
    pub fn named_pools(&self) -> impl Iterator<Item = (Layer, &'static CStr)> {
        Layer::NAMED.into_iter().zip(self.pool_names.iter().filter_map(|slot| slot.get().copied()))
    }

    /// The layer of that name, which is given one if it has none. None if all are taken.
    pub fn name_pool(&self, name: &CStr) -> Option<Layer> {
        let copy = || CStr::from_bytes_with_nul(heap::collect(name.to_bytes_with_nul().iter().copied())?.leak()).ok();
        let has_name =
            |slot: &OnceRef<'static, &'static CStr>| slot.get().or_else(|| self.make(slot, copy)) == Some(&name);
        Layer::NAMED.into_iter().zip(&self.pool_names).find(|(_, slot)| has_name(slot)).map(|(layer, _)| layer)
    }

    pub fn layer_name(&self, layer: Layer) -> &'static CStr {
        self.named_pools().find(|(named, _)| *named == layer).map_or(layer.c_name(), |(_, name)| name)
    }

    /// Of the devices that have been used.
    pub fn ordinals(&self) -> impl Iterator<Item = Ordinal> {
        self.devices.iter().filter_map(OnceRef::get).map(|device| device.ordinal)
    }

    /// Lists the device, even if nothing is ever allocated there.
    pub fn use_device(&self, ordinal: Ordinal) -> Option<()> {
        self.device(ordinal).map(drop)
    }

    pub fn note_context(&self, ordinal: Ordinal) -> Option<()> {
        self.stats.set(self.device(ordinal)?.record, field!(Device.has_context), 1u64);
        Some(())
    }

    pub(crate) fn end_step(&self) {
        self.stats
            .end_step(StepEnd { step: self.counts.steps.fetch_add(1, Relaxed) + 1, at_ns: self.host.precise_ns() });
        self.counter_sets().for_each(|counter_set| counter_set.state.lock().end_step(self));
    }

    /// A module is called that has been called in this pass already. In a program without steps, that tells a loop from
    /// the layers of one long pass.
    pub fn begin_pass(&self) {
        self.stats.set(Id::HEADER, field!(Header.passes), self.counts.passes.fetch_add(1, Relaxed) + 1);
    }

    /// A number that changes when gpualloc asks for a search for keepers. It is 0 until then.
    pub fn keepers_asked(&self) -> u64 {
        self.stats.get(Id::HEADER, field!(Header.keepers_asked))
    }

    /// On the monotonic clock.
    pub fn now_ns(&self) -> u64 {
        self.host.precise_ns()
    }

    pub fn passes(&self) -> u64 {
        self.counts.passes.load(Relaxed)
    }

    /// A second one in the same pass begins the next, since a program need not have modules.
    pub fn begin_backward_pass(&self) {
        self.counts.backward_passes.fetch_add(1, Relaxed);
        if self.counts.pass_of_backward.load(Relaxed) == self.passes() + 1 {
            self.begin_pass();
        }
        self.counts.pass_of_backward.store(self.passes() + 1, Relaxed);
    }

    pub fn backward_passes(&self) -> u64 {
        self.counts.backward_passes.load(Relaxed)
    }

    pub fn begin_capture(&self) {
        self.counts.captures.fetch_add(1, Relaxed);
    }

    /// Takes in a counter set's new allocations and frees, and gives how far the process has come.
    pub(crate) fn advance(&self, allocs: u64, frees: u64) -> Progress {
        Progress {
            allocs: 0,
            process_allocs: self.counts.allocs.fetch_add(allocs, Relaxed).wrapping_add(allocs),
            process_frees: self.counts.frees.fetch_add(frees, Relaxed).wrapping_add(frees),
            steps: self.steps_ended(),
            passes: self.passes(),
            backward_passes: self.backward_passes(),
            captures: self.counts.captures.load(Relaxed),
            at_ns: self.host.precise_ns(),
        }
    }

    pub fn steps_ended(&self) -> u64 {
        self.counts.steps.load(Relaxed)
    }

    pub(crate) fn moment(&self, phase: Option<Phase>) -> Moment {
        Moment::new(self.steps_ended(), phase)
    }

    pub(crate) fn device(&self, ordinal: Ordinal) -> Option<&'static Device> {
        let slot = self.devices.get(ordinal.0 as usize)?;
        slot.get().or_else(|| {
            let DeviceProperties { uuid, name, total_bytes } = self.host.device(ordinal)?;
            self.make(slot, || {
                let name = self.stats.text(name.split(|&byte| byte == 0).next()?)?;
                let record =
                    layout::Device { ordinal: ordinal.0.into(), uuid, name, total_bytes, ..Default::default() };
                Some(Device { ordinal, record: self.stats.device(record)?, uuid })
            })
        })
    }

    pub(crate) fn counter_set(&self, device: Option<Ordinal>, layer: Layer) -> Option<&'static CounterSet> {
        self.existing_counter_set(device, layer).or_else(|| self.make_counter_set(device, layer))
    }

    pub(crate) fn existing_counter_set(&self, device: Option<Ordinal>, layer: Layer) -> Option<&'static CounterSet> {
        self.counter_set_numbered(counter_set_number(device, layer))
    }

    pub(crate) fn counter_set_numbered(&self, number: usize) -> Option<&'static CounterSet> {
        self.counter_sets.get(number)?.get()
    }

    pub(crate) fn counter_sets(&self) -> impl Iterator<Item = &'static CounterSet> {
        self.counter_sets.iter().filter_map(OnceRef::get)
    }

    #[cold]
    fn make_counter_set(&self, ordinal: Option<Ordinal>, layer: Layer) -> Option<&'static CounterSet> {
        let device = match ordinal {
            Some(ordinal) => Some(self.device(ordinal).map(|device| (ordinal, device.record, device.uuid))?),
            None => None,
        };
        let number = counter_set_number(ordinal, layer);
        self.make(self.counter_sets.get(number)?, || {
            CounterSet::new(self.stats, number, device, layer, self.layer_name(layer))
        })
    }

    fn make<T>(&self, slot: &OnceRef<'static, T>, make: impl FnOnce() -> Option<T>) -> Option<&'static T> {
        let _alone = self.making.lock();
        slot.get_or_try_init(|| make().and_then(heap::leak).ok_or(())).ok()
    }
}

fn counter_set_number(device: Option<Ordinal>, layer: Layer) -> usize {
    device.map_or(0, |ordinal| ordinal.0 as usize + 1) * Layer::ALL.len() + layer as usize
}
