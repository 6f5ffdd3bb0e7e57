//! The exports, grouped as cuda.h groups them.

mod arrays;
mod contexts;
mod copies;
mod devices;
mod graphs;
mod kernels;
mod listed;
mod lookup;
mod memory;
mod pointers;
mod pools;
mod sharing;
mod simulator;
mod streams;
mod virtual_memory;

use crate::abi::Entry;

const TABLES: &[&[Entry]] = &[
    arrays::ENTRIES,
    contexts::ENTRIES,
    copies::ENTRIES,
    devices::ENTRIES,
    graphs::ENTRIES,
    kernels::ENTRIES,
    lookup::ENTRIES,
    memory::ENTRIES,
    pointers::ENTRIES,
    pools::ENTRIES,
    sharing::ENTRIES,
    streams::ENTRIES,
    virtual_memory::ENTRIES,
];
