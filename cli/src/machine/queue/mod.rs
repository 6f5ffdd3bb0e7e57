//! Claims on GPUs and requests that wait for one: a locked file each, in a folder that all users share.
//!
//! No process ever waits for a lock, and each writes only its own file. So there is no daemon, a file counts for
//! exactly as long as its owner lives, and a process that is stopped cannot hold the others up.

mod entry;
mod folder;
mod listing;
mod locks;
mod marks;
mod record;
mod ticket;

pub use entry::Entry;
pub use folder::{Queue, is_claim};
pub use listing::Listing;
pub use record::{Demand, LEASE, Record, Share, Stage, Tick};
pub use ticket::Ticket;
