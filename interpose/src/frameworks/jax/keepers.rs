//! What the search for keepers needs to know of JAX, and the moments at which it can run.
//!
//! JAX calls its plugin without the GIL, so a search is left for Python's main thread to run a moment later.

use core::ffi::c_int;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use gpualloc_account::{Claims, Keeper, Key, Strength, Tracker};
use gpualloc_model::Layer;
use gpualloc_stats::write::Lock;

use super::pjrt::Api;
use crate::foreign;
use crate::keepers::{self, Found, Framework, Role, Trigger};
use crate::process::{self, PerProcess};
use crate::stack::python::{self, Gil, Object};

/// How many calls go by between two looks at whether arrays pile up.
const PILE_EVERY: u64 = 4;
/// In one search. An array in host memory, or one that is deleted, leads to no block.
const MOST_TRIES: u32 = 32;
/// How far into an array, into its C++ object and into one buffer of that the way to a block is sought, in words.
const SOUGHT_WORDS: [usize; 3] = [48, 48, 12];
const MOST_SHARDS: usize = 64;

static CALLS: AtomicU64 = AtomicU64::new(0);
static WAITING: PerProcess<Lock<Option<Trigger>>> = PerProcess::new();

/// After each call that runs a computation.
pub fn called(tracker: &Tracker) -> Option<()> {
    let calls = CALLS.fetch_add(1, Relaxed) + 1;
    if keepers::is_asked(Layer::Jax) {
        search_later(tracker, Trigger::Request)
    } else if calls.is_multiple_of(PILE_EVERY) && tracker.process.steps_ended() == 0 {
        search_later(tracker, Trigger::Pile(calls))
    } else {
        None
    }
}

pub fn search_later(tracker: &Tracker, trigger: Trigger) -> Option<()> {
    extern "C" fn run(_: usize) -> c_int {
        super::poll();
        process::observe(|tracker| {
            let trigger = WAITING.of(tracker)?.lock().take()?;
            search(tracker, &Gil::if_held()?, trigger)
        });
        0
    }
    if !keepers::is_due(tracker, Layer::Jax, trigger) {
        return None;
    }
    let mut waiting = WAITING.of(tracker)?.lock();
    // A failure comes before anything else that is waiting.
    if waiting.is_some() || python::call_later(run) {
        *waiting = waiting.filter(|&earlier| earlier == Trigger::Failure).or(Some(trigger));
    }
    Some(())
}

/// It does nothing without the GIL.
pub fn search_if_due(tracker: &Tracker, trigger: Trigger) -> Option<()> {
    let gil = Api::real().and(Gil::if_held())?;
    keepers::is_due(tracker, Layer::Jax, trigger).then(|| search(tracker, &gil, trigger))?
}

fn search(tracker: &Tracker, gil: &Gil, trigger: Trigger) -> Option<()> {
    keepers::search(tracker, gil, &mut Finder::default(), trigger)
}

#[derive(Default)]
struct Finder {
    way: Option<Way>,
    tries: u32,
}

/// The words by which an array leads to the handles of its buffers. They differ from version to version, so they are
/// learnt by trying which lead to a live block, with reads that cannot fault.
#[derive(Clone, Copy)]
struct Way {
    object: usize,
    /// A list of shared pointers: twice its length, plus one if it lies elsewhere, and then its items or their address.
    buffers: usize,
    handle: usize,
}

impl Way {
    fn learn(array: usize, claims: &mut Claims) -> Option<Self> {
        let pointers =
            |start, level: usize| foreign::words(start, SOUGHT_WORDS.get(level).copied().unwrap_or(0)).enumerate();
        pointers(array, 0).skip(2).find_map(|(object, address)| {
            let lists = pointers(address, 1).filter(|&(_, header)| (2..=2 * MOST_SHARDS + 1).contains(&header));
            lists.into_iter().find_map(|(buffers, _)| {
                let first = buffers_at(address + 8 * buffers).next()?;
                let (handle, _) = pointers(first, 2).find(|&(_, handle)| claims.of(key(handle)).is_some())?;
                Some(Self { object, buffers, handle })
            })
        })
    }

    fn handles(self, array: usize) -> impl Iterator<Item = usize> {
        let object = foreign::read_by_kernel::<usize>(array + 8 * self.object);
        let buffers = object.into_iter().flat_map(move |object| buffers_at(object.wrapping_add(8 * self.buffers)));
        buffers.filter_map(move |buffer| foreign::read_by_kernel(buffer.wrapping_add(8 * self.handle)))
    }
}

fn buffers_at(list: usize) -> impl Iterator<Item = usize> {
    let [header, first] = foreign::read_by_kernel::<[usize; 2]>(list).unwrap_or_default();
    let start = if header & 1 == 1 { first } else { list.wrapping_add(8) };
    foreign::words(start, 2 * (header / 2).min(MOST_SHARDS)).step_by(2)
}

fn key(handle: usize) -> Key {
    Key::in_pool(Layer::Jax, handle as u64)
}

impl Framework for Finder {
    const LAYER: Layer = Layer::Jax;

    fn role(&self, object: Object) -> Role {
        if object.class_name().ends_with(b"ArrayImpl") { Role::Array } else { Role::Other }
    }

    fn array(&mut self, object: Object, found: Found, claims: &mut Claims) -> Option<()> {
        if self.way.is_none() && self.tries < MOST_TRIES {
            (self.way, self.tries) = (Way::learn(object.address(), claims), self.tries + 1);
        }
        for handle in self.way.into_iter().filter(|_| found.is_first).flat_map(|way| way.handles(object.address())) {
            if let Some(claim) = claims.of(key(handle)) {
                claim.offer(Keeper { kind: found.kind, path: found.path, strength: Strength::Holds });
            }
        }
        Some(())
    }
}
