//! Holds back Ctrl-C and its like until the program is ended and the scratch folder is gone.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use anyhow::Result;
use libc::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, c_int};

use crate::track::launch::signals;

const ENDING: [c_int; 6] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2];
/// What gpualloc sends its own forked copies. A user's signal might be one that they have inherited as ignored.
pub const NO_LONGER_WANTED: c_int = libc::SIGSTKFLT;

/// Zero, or the signal that came.
static RECEIVED: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

pub fn received() -> Option<c_int> {
    Some(RECEIVED.load(Ordering::SeqCst) as c_int).filter(|&signal| signal != 0)
}

/// When it is dropped, a signal that came meanwhile has its effect.
pub struct Deferred(Vec<c_int>);

impl Deferred {
    pub fn start() -> Result<Self> {
        // A child's status is lost while SIGCHLD is ignored.
        signals::set_ignored(SIGCHLD, false);
        // One that was ignored, as under `nohup`, stays so.
        let heeded: Vec<c_int> = ENDING.into_iter().filter(|&signal| !signals::set_ignored(signal, true)).collect();
        for &signal in heeded.iter().chain([&NO_LONGER_WANTED]) {
            signal_hook::flag::register_usize(signal, RECEIVED.clone(), signal as usize)?;
        }
        Ok(Self(heeded))
    }
}

impl Drop for Deferred {
    fn drop(&mut self) {
        for &signal in &self.0 {
            signals::set_ignored(signal, false);
        }
        received().into_iter().for_each(signals::raise_with_default_action);
    }
}
