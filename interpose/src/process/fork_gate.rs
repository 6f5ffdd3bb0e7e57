//! Keeps `fork` from happening while this library holds something that the child would inherit for ever: a
//! framework's lock, or the descriptor that shows this process to be alive.

use core::cell::Cell;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::SeqCst;

use gpualloc_stats::write::back_off;

use crate::arch::per_thread;

per_thread! {
    /// The thread holds off forks, or is forking.
    fn past_gate() -> Cell<bool>;
}

static INSIDE: AtomicU32 = AtomicU32::new(0);
static FORKING: AtomicU32 = AtomicU32::new(0);

/// A few seconds. Other libraries' fork handlers take locks too, so neither side may wait for ever.
const MOST_ROUNDS: u32 = 20_000;

pub fn without_fork<T>(work: impl FnOnce() -> T) -> T {
    if past_gate().replace(true) {
        return work();
    }
    for round in 0.. {
        INSIDE.fetch_add(1, SeqCst);
        if FORKING.load(SeqCst) == 0 || round == MOST_ROUNDS {
            break;
        }
        INSIDE.fetch_sub(1, SeqCst);
        back_off(round);
    }
    let result = work();
    INSIDE.fetch_sub(1, SeqCst);
    past_gate().set(false);
    result
}

pub extern "C" fn close() {
    FORKING.fetch_add(1, SeqCst);
    past_gate().set(true);
    (0..MOST_ROUNDS).take_while(|_| INSIDE.load(SeqCst) != 0).for_each(back_off);
}

pub extern "C" fn open() {
    past_gate().set(false);
    FORKING.fetch_sub(1, SeqCst);
}

/// In the child.
pub fn reset() {
    past_gate().set(false);
    INSIDE.store(0, SeqCst);
    FORKING.store(0, SeqCst);
}
