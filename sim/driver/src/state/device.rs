//! The initialised driver and its devices.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use gpualloc_sim_machine::{Card, Faults, Machine, ProcessSlot};

use super::charge::Counts;
use super::heap::Heap;
use super::queue::Queue;
use super::{host, pool, visible};
use crate::abi::{Error, Outcome};

static DRIVER: OnceLock<Outcome<Driver>> = OnceLock::new();

/// NVIDIA's driver registers an exit handler as it starts, and refuses every call once that has run.
static SHUT_DOWN: AtomicBool = AtomicBool::new(false);

extern "C" fn shut_down() {
    SHUT_DOWN.store(true, Relaxed);
}

pub struct Driver {
    pub machine: Machine,
    pub devices: Vec<Device>,
    /// False in a forked child, however it was forked.
    usable: &'static AtomicBool,
}

/// Aligned so that threads on different devices share no cache line.
#[repr(align(128))]
pub struct Device {
    pub ordinal: i32,
    pub card: Card,
    pub total_bytes: u64,
    capacity_bytes: u64,
    slot: &'static ProcessSlot,
    pub counts: Counts,
    pub heap: Mutex<Heap>,
    pub queue: Queue,
}

pub fn initialise() -> Outcome {
    DRIVER.get_or_init(start).as_ref().map_err(|&error| error)?;
    if driver()?.machine.description.shares_host_memory {
        super::notes::write("host-memory");
    }
    Ok(())
}

fn start() -> Outcome<Driver> {
    let (machine, faults) = (Machine::find().ok_or(Error::NoDevice)?, Faults::read());
    let cards = visible::cards(&machine, &faults);
    let instance = cards.first().ok_or(Error::NoDevice)?.instance;
    let slot = machine.ledger().and_then(|ledger| ledger.join(instance)).ok_or(Error::OutOfMemory)?;
    let slot: &ProcessSlot = Box::leak(Box::new(slot));
    let devices = cards.into_iter().zip(0..).map(|(card, ordinal)| {
        let total_bytes = machine.total_bytes(card, &faults);
        let hidden_bytes =
            if machine.description.shares_host_memory { 0 } else { machine.reserved_bytes(card, &faults) };
        Device {
            ordinal,
            card,
            total_bytes: total_bytes.saturating_sub(hidden_bytes),
            capacity_bytes: total_bytes.saturating_sub(machine.unavailable_bytes(card, &faults)),
            slot,
            counts: Counts::default(),
            heap: Mutex::new(Heap::of_device(ordinal)),
            queue: Queue::new(Duration::from_micros(faults.number("kernel-us", card.index).unwrap_or(0))),
        }
    });
    // SAFETY: the handler runs at the latest when this library is unloaded.
    unsafe { libc::atexit(shut_down) };
    Ok(Driver { devices: devices.collect(), machine, usable: host::true_until_fork()? })
}

pub fn driver() -> Outcome<&'static Driver> {
    if SHUT_DOWN.load(Relaxed) {
        return Err(Error::Deinitialized);
    }
    let started = DRIVER.get().and_then(|outcome| outcome.as_ref().ok());
    started.filter(|driver| driver.usable.load(Relaxed)).ok_or(Error::NotInitialized)
}

/// A context counts too.
pub fn holds_memory() -> bool {
    driver().is_ok_and(|driver| driver.devices.iter().any(|device| device.slot.held_bytes(device.card) > 0))
}

/// Gives a forked child the driver of a parent that held no memory. No real driver allows that.
pub fn take_over() {
    if let Some(Ok(driver)) = DRIVER.get() {
        let first = &driver.devices[0];
        driver.usable.store(first.slot.take_own(first.card.instance), Relaxed);
    }
}

pub fn device(ordinal: i32) -> Outcome<&'static Device> {
    driver()?.devices.get(ordinal as usize).ok_or(Error::InvalidDevice)
}

impl Device {
    pub fn take(&self, bytes: u64) -> bool {
        bytes == 0 || self.slot.take(self.card, bytes, self.capacity_bytes)
    }

    /// Takes back what pools keep before it gives up.
    pub fn take_or_reclaim(&self, bytes: u64) -> Outcome {
        if !self.take(bytes) {
            pool::release_all_spare();
            self.take(bytes).then_some(()).ok_or(Error::OutOfMemory)?;
        }
        Ok(())
    }

    pub fn give_back(&self, bytes: u64) {
        self.slot.give_back(self.card, bytes);
    }

    pub fn free_bytes(&self) -> u64 {
        self.capacity_bytes.saturating_sub(self.slot.ledger.used_bytes(self.card))
    }

    pub fn note_launch(&self) {
        self.slot.note_launch(self.card);
        self.queue.launch();
    }
}
