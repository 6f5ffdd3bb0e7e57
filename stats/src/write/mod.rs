//! The tracked process's side. Nothing here panics, sets `errno` or waits for another process.

mod categories;
mod counter_set;
mod failure;
mod lock;
mod mapping;
mod segment;
mod stretches;
mod tally;
mod timeline;

pub use categories::CategoryWriter;
pub use counter_set::{Change, CounterSetWriter, Reading, Rows};
pub use failure::FailureWriter;
pub use lock::{Guard, Lock, back_off};
pub use segment::{Identity, Segment};
pub use stretches::StretchWriter;
pub use tally::Tally;
