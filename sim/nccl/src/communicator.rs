//! One rank's place in a group.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{env, io, process};

use crate::device::{self, Values};
use crate::errors::{Error, Outcome};
use crate::mail;

/// Messages between two ranks keep their order within a channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Channel {
    Greeting,
    Collective,
    PointToPoint,
}

/// Never freed, since another thread may abort it while one waits.
pub struct Communicator {
    pub id: u64,
    pub rank: usize,
    pub ranks: usize,
    pub ordinal: i32,
    /// Whether the other ranks are not run, and stand as copies of this one.
    pub is_mirrored: bool,
    pub splits: AtomicU64,
    is_closed: AtomicBool,
    state: Mutex<State>,
}

struct State {
    buffers: Option<u64>,
    /// By rank, once each has greeted this one.
    pids: Vec<i32>,
    /// How many messages have gone to each peer, and how many have come from it.
    counts: BTreeMap<(Channel, usize), [u64; 2]>,
}

impl Communicator {
    pub fn new(id: u64, rank: i32, ranks: i32, ordinal: i32) -> Outcome<&'static Self> {
        if !(0..ranks).contains(&rank) {
            return Err(Error::InvalidArgument);
        }
        let (rank, ranks) = (rank as usize, ranks as usize);
        let state = State { buffers: device::allocate_buffers(ordinal, ranks)?, pids: vec![], counts: BTreeMap::new() };
        Ok(Box::leak(Box::new(Self {
            id,
            rank,
            ranks,
            ordinal,
            is_mirrored: env::var_os("GPUALLOC_SIM_WORLD").is_some(),
            splits: AtomicU64::new(0),
            is_closed: AtomicBool::new(false),
            state: Mutex::new(state),
        })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn next_name(&self, channel: Channel, peer: usize, is_incoming: bool) -> String {
        let (from, to) = if is_incoming { (peer, self.rank) } else { (self.rank, peer) };
        let mut state = self.state();
        let number = &mut state.counts.entry((channel, peer)).or_default()[usize::from(is_incoming)];
        *number += 1;
        format!("{:016x}-{channel:?}-{from}-{to}-{number}", self.id)
    }

    pub fn send(&self, channel: Channel, peer: usize, values: &Values) -> Outcome {
        mail::send(&self.next_name(channel, peer, false), values)
    }

    pub fn receive(&self, channel: Channel, peer: usize) -> Outcome<Values> {
        let pid = self.state().pids.get(peer).copied();
        let may_come = || !self.is_closed.load(Relaxed) && pid.is_none_or(is_alive);
        mail::receive(&self.next_name(channel, peer, true), may_come)
    }

    /// Gives every rank these numbers. `hear_all` gets theirs.
    pub fn tell_all(&self, numbers: &[i32]) -> Outcome {
        let values = Values { bytes: numbers.iter().flat_map(|number| number.to_ne_bytes()).collect(), exact: true };
        (0..self.ranks).try_for_each(|peer| self.send(Channel::Greeting, peer, &values))
    }

    pub fn hear_all<const N: usize>(&self) -> Outcome<Vec<[i32; N]>> {
        let hear = |peer| {
            let bytes = self.receive(Channel::Greeting, peer)?.bytes;
            let numbers = bytes.as_chunks().0.iter().map(|&number| i32::from_ne_bytes(number));
            numbers.collect::<Vec<_>>().try_into().or(Err(Error::InvalidArgument))
        };
        (0..self.ranks).map(hear).collect()
    }

    /// The ranks learn each other's PIDs, so that none waits for one that has ended.
    pub fn greet(&self) -> Outcome {
        if self.is_mirrored { Ok(()) } else { self.tell_all(&[process::id() as i32]) }
    }

    pub fn await_greetings(&self) -> Outcome {
        let pids = if self.is_mirrored { Vec::new() } else { self.hear_all::<1>()? };
        self.state().pids = pids.concat();
        Ok(())
    }

    pub fn close(&self) {
        self.is_closed.store(true, Relaxed);
        let buffers = self.state().buffers.take();
        buffers.inspect(|&address| device::free(self.ordinal, address));
    }
}

fn is_alive(pid: i32) -> bool {
    // SAFETY: signal 0 is only a question.
    unsafe { libc::kill(pid, 0) == 0 || io::Error::last_os_error().raw_os_error() != Some(libc::ESRCH) }
}
