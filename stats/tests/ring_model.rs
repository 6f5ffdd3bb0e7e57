//! Checks the ring's protocol under every order of memory that a processor such as aarch64 allows.
//!
//! The real reader copies a file with system calls, which loom cannot follow. So this is a model, step for step, of
//! `publish` in write/counter_set.rs and `Log` in read/copy.rs. Event N sets one of two rows to N.

use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release};

use loom::sync::Arc;
use loom::sync::atomic::{AtomicUsize, fence};

const SLOTS: usize = 2;
const EVENTS: usize = 3;

#[derive(Clone, Copy)]
struct Protocol {
    publishing: Ordering,
    writer_fences: bool,
    reader_fences: bool,
}

const REAL: Protocol = Protocol { publishing: Release, writer_fences: true, reader_fences: true };

#[derive(Default)]
struct Shared {
    published: AtomicUsize,
    ring: [AtomicUsize; SLOTS],
    rows: [AtomicUsize; 2],
}

impl Protocol {
    fn write(self, shared: &Shared) {
        for number in 1..=EVENTS {
            shared.ring[number % SLOTS].store(number, Relaxed);
            shared.published.store(number, self.publishing);
            if self.writer_fences {
                fence(Release);
            }
            shared.rows[number % 2].store(number, Relaxed);
        }
    }

    fn fill<const N: usize>(self, words: [&AtomicUsize; N]) -> [usize; N] {
        let copy = words.map(|word| word.load(Relaxed));
        if self.reader_fences {
            fence(Acquire);
        }
        copy
    }

    /// The number of the newest event, and the rows. None if the writer lapped the ring.
    fn read(self, shared: &Shared) -> Option<(usize, [usize; 2])> {
        let published = || self.fill([&shared.published])[0];
        let first = published().max(1);
        let mut rows = self.fill(shared.rows.each_ref());
        let newest = published();
        for number in first..=newest {
            let [event] = self.fill([&shared.ring[number % SLOTS]]);
            rows[event % 2] = event;
        }
        (published().saturating_sub(first) < SLOTS - 1).then_some((newest, rows))
    }

    fn check(self) {
        loom::model(move || {
            let shared = Arc::new(Shared::default());
            let writers = shared.clone();
            let reader = loom::thread::spawn(move || self.read(&shared));
            self.write(&writers);
            if let Some((newest, rows)) = reader.join().unwrap() {
                assert_eq!([rows[newest % 2], rows[1 - newest % 2]], [newest, newest.saturating_sub(1)], "torn");
            }
        });
    }
}

#[test]
fn a_copy_that_is_accepted_shows_one_instant() {
    REAL.check();
}

#[test]
#[should_panic(expected = "torn")]
fn the_number_must_be_released() {
    Protocol { publishing: Relaxed, ..REAL }.check();
}

#[test]
#[should_panic(expected = "torn")]
fn the_writer_needs_its_fence() {
    Protocol { writer_fences: false, ..REAL }.check();
}

#[test]
#[should_panic(expected = "torn")]
fn the_reader_needs_its_fence() {
    Protocol { reader_fences: false, ..REAL }.check();
}
