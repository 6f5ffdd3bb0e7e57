//! All that one process counts in, and the making of its devices and counter sets on first use.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use gpualloc_model::{Layer, Phase};
use gpualloc_stats::field;
use gpualloc_stats::layout::{self, Id, MAX_COUNTER_SETS, MAX_DEVICES, Moment};
use gpualloc_stats::write::{Lock, Segment};
use once_cell::race::OnceRef;

use crate::counter_set::CounterSet;
use crate::ledger::Ledger;
use crate::{DeviceProperties, Host, Names, Ordinal, heap};

pub struct Process {
    pub segment: &'static Segment,
    pub names: Names,
    /// Sites have stacks.
    pub stacks: bool,
    pub(crate) host: &'static dyn Host,
    pub(crate) ledger: Ledger,
    steps: AtomicU64,
    pub(crate) passes: AtomicU64,
    /// Each counter set adds its own when one of its stretches ends.
    pub(crate) frees: AtomicU64,
    making: Lock<()>,
    devices: &'static [OnceRef<'static, Device>],
    /// By device and layer, after the counter sets that belong to no device.
    counter_sets: &'static [OnceRef<'static, CounterSet>],
}

pub(crate) struct Device {
    pub ordinal: Ordinal,
    pub record: Id,
    uuid: [u8; 16],
}

impl Process {
    pub(crate) fn new(segment: Segment, host: &'static dyn Host, stacks: bool) -> Option<Self> {
        let segment = heap::leak(segment)?;
        Some(Self {
            segment,
            names: Names::new(segment),
            stacks,
            host,
            ledger: Ledger::new()?,
            steps: AtomicU64::new(0),
            passes: AtomicU64::new(0),
            frees: AtomicU64::new(0),
            making: Lock::default(),
            devices: heap::collect((0..MAX_DEVICES).map(|_| OnceRef::new()))?.leak(),
            counter_sets: heap::collect((0..MAX_COUNTER_SETS).map(|_| OnceRef::new()))?.leak(),
        })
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
        self.segment.set(self.device(ordinal)?.record, field!(Device.has_context), 1u64);
        Some(())
    }

    pub(crate) fn end_step(&self) {
        self.segment.set(Id::HEADER, field!(Header.steps), self.steps.fetch_add(1, Relaxed) + 1);
        self.counter_sets().for_each(|counter_set| counter_set.state.lock().end_step(self));
    }

    pub(crate) fn begin_pass(&self) {
        self.segment.set(Id::HEADER, field!(Header.passes), self.passes.fetch_add(1, Relaxed) + 1);
    }

    #[inline]
    pub fn steps_ended(&self) -> u64 {
        self.steps.load(Relaxed)
    }

    #[inline]
    pub(crate) fn moment(&self, phase: Option<Phase>) -> Moment {
        Moment::new(self.steps_ended(), phase)
    }

    pub(crate) fn device(&self, ordinal: Ordinal) -> Option<&'static Device> {
        let slot = self.devices.get(ordinal.0 as usize)?;
        slot.get().or_else(|| {
            let DeviceProperties { uuid, name, total_bytes } = self.host.device(ordinal)?;
            self.make(slot, || {
                let name = self.segment.text(name.split(|&byte| byte == 0).next()?)?;
                let record =
                    layout::Device { ordinal: ordinal.0.into(), uuid, name, total_bytes, ..Default::default() };
                Some(Device { ordinal, record: self.segment.device(record)?, uuid })
            })
        })
    }

    #[inline]
    pub(crate) fn counter_set(&self, device: Option<Ordinal>, layer: Layer) -> Option<&'static CounterSet> {
        self.existing_counter_set(device, layer).or_else(|| self.make_counter_set(device, layer))
    }

    #[inline]
    pub(crate) fn existing_counter_set(&self, device: Option<Ordinal>, layer: Layer) -> Option<&'static CounterSet> {
        self.counter_set_numbered(counter_set_number(device, layer))
    }

    #[inline]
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
        self.make(self.counter_sets.get(number)?, || CounterSet::new(self.segment, number, device, layer))
    }

    fn make<T>(&self, slot: &OnceRef<'static, T>, make: impl FnOnce() -> Option<T>) -> Option<&'static T> {
        let _alone = self.making.lock();
        slot.get_or_try_init(|| make().and_then(heap::leak).ok_or(())).ok()
    }
}

#[inline]
fn counter_set_number(device: Option<Ordinal>, layer: Layer) -> usize {
    device.map_or(0, |ordinal| ordinal.0 as usize + 1) * Layer::ALL.len() + layer as usize
}
