//! The time that NVML's calls take. It is spent on the processor, so that a caller who measures its own cost sees it.

use std::time::{Duration, Instant};

use gpualloc_sim_machine::Faults;

/// NVIDIA's library takes tens of milliseconds to start. The cost of a listing is a guess.
const START_US: u64 = 20_000;
const LISTING_US: u64 = 50;

pub fn of_start() {
    spend(Faults::read().number("start-us", 0).unwrap_or(START_US));
}

pub fn of_listing(faults: &Faults, index: usize) {
    spend(faults.number("listing-us", index).unwrap_or(LISTING_US));
}

fn spend(microseconds: u64) {
    let began = Instant::now();
    while began.elapsed() < Duration::from_micros(microseconds) {
        std::hint::spin_loop();
    }
}
