//! The tracked process's side. Nothing here panics or waits for another process.

mod categories;
mod counter_set;
mod lock;
mod mapping;
mod slot;
mod stats_file;
mod steps;
mod stretches;
mod tally;
mod timeline;

pub use categories::CategoryWriter;
pub use counter_set::{Change, CounterSetWriter, Reading, Rows};
pub use lock::{Guard, Lock, back_off};
pub use slot::SlotWriter;
pub use stats_file::{Identity, StatsFile};
pub use stretches::StretchWriter;
pub use tally::Tally;
