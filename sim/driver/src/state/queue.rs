//! Lets kernels take time, so that a benchmark can show a job that is bound by its GPU. Usually they take none.

use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use super::lock;

/// A launch waits while this many kernels are ahead of it, as on a real card.
const DEPTH: u32 = 1024;

/// One for all of a device's streams.
pub struct Queue {
    kernel_time: Duration,
    empty_at: Mutex<Instant>,
}

impl Queue {
    pub fn new(kernel_time: Duration) -> Self {
        Self { kernel_time, empty_at: Mutex::new(Instant::now()) }
    }

    pub fn launch(&self) {
        if !self.kernel_time.is_zero() {
            let mut empty_at = lock(&self.empty_at);
            *empty_at = Instant::now().max(*empty_at) + self.kernel_time;
            drop(empty_at);
            self.wait_for_all_but(DEPTH);
        }
    }

    pub fn wait(&self) {
        if !self.kernel_time.is_zero() {
            self.wait_for_all_but(0);
        }
    }

    fn wait_for_all_but(&self, kernels: u32) {
        let left = lock(&self.empty_at).saturating_duration_since(Instant::now());
        thread::sleep(left.saturating_sub(self.kernel_time * kernels));
    }
}
