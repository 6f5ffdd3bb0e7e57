//! The tracked process's side. Nothing here panics, sets `errno` or waits for another process.

mod book;
mod categories;
mod lock;
mod mapping;
mod segment;
mod tally;
mod timeline;

pub use book::{BookWriter, Change, Rows};
pub use categories::CategoryWriter;
pub use lock::{Guard, Lock, back_off};
pub use segment::{Identity, Segment};
pub use tally::Tally;
