//! Ends a search that has paused the program for long enough.

use gpualloc_account::Tracker;

pub struct Deadline<'a> {
    tracker: &'a Tracker<'a>,
    at_ns: u64,
    ticks: u32,
}

impl<'a> Deadline<'a> {
    pub fn new(tracker: &'a Tracker<'a>, at_ns: u64) -> Self {
        Self { tracker, at_ns, ticks: 0 }
    }

    /// Call it for each small piece of work. None once the time is up.
    pub fn tick(&mut self) -> Option<()> {
        self.ticks = self.ticks.wrapping_add(1);
        if self.ticks.is_multiple_of(256) && self.tracker.process.now_ns() > self.at_ns {
            self.at_ns = 0;
        }
        (self.at_ns != 0).then_some(())
    }
}
