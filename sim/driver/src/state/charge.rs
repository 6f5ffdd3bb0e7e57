//! The simulator's own count, and what each allocation takes from its card.

use std::sync::Mutex;

use super::device::{self, Device};
use super::lock;
use crate::abi::{Error, Outcome};

pub const ALIGNMENT: u64 = 512;

/// Larger requests fail before any sum can overflow.
const MAX_REQUEST_BYTES: u64 = 1 << 46;

/// Numbered as in gpualloc_sim.h, where 0 is `Linear` and `Array` together.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Managed = 1,
    Pinned,
    Graph,
    Linear,
    Array,
}

#[derive(Clone, Copy, Default)]
pub struct Count {
    pub live_bytes: u64,
    pub peak_bytes: u64,
}

#[derive(Default)]
pub struct Counts(Mutex<[Count; 6]>);

static HOST_COUNTS: Counts = Counts(Mutex::new([Count { live_bytes: 0, peak_bytes: 0 }; 6]));

fn counts(device: &Device, kind: usize) -> &Counts {
    if kind == Kind::Pinned as usize { &HOST_COUNTS } else { &device.counts }
}

pub fn count(ordinal: i32, kind: usize) -> Outcome<Count> {
    let device = device::device(if kind == Kind::Pinned as usize { 0 } else { ordinal })?;
    lock(&counts(device, kind).0).get(kind).copied().ok_or(Error::InvalidValue)
}

pub fn footprint(bytes: u64) -> Outcome<u64> {
    if bytes > MAX_REQUEST_BYTES { Err(Error::OutOfMemory) } else { Ok(bytes.next_multiple_of(ALIGNMENT)) }
}

/// Requested bytes, counted until this is dropped.
pub struct Charge {
    device: &'static Device,
    kind: Kind,
    bytes: u64,
}

impl Charge {
    pub fn new(device: &'static Device, kind: Kind, bytes: u64) -> Self {
        let charge = Self { device, kind, bytes };
        charge.add(bytes as i64);
        charge
    }

    fn add(&self, bytes: i64) {
        let mut counts = lock(&counts(self.device, self.kind as usize).0);
        let whole_device = matches!(self.kind, Kind::Linear | Kind::Array).then_some(0);
        for row in whole_device.into_iter().chain([self.kind as usize]) {
            let count = &mut counts[row];
            count.live_bytes = count.live_bytes.wrapping_add_signed(bytes);
            count.peak_bytes = count.peak_bytes.max(count.live_bytes);
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.add(-(self.bytes as i64));
    }
}

/// Bytes of a card, held until this is dropped.
pub struct Resident {
    device: &'static Device,
    bytes: u64,
}

impl Resident {
    pub fn take(device: &'static Device, requested_bytes: u64) -> Outcome<Self> {
        let bytes = footprint(requested_bytes)?;
        device.take_or_reclaim(bytes).map(|()| Self { device, bytes })
    }
}

impl Drop for Resident {
    fn drop(&mut self) {
        self.device.give_back(self.bytes);
    }
}
