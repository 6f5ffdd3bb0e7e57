//! A tracked job: its folder of stats files, and the way from there to a report.

mod background;
mod cells;
mod clock;
mod convert;
mod descendants;
mod description;
mod ended;
mod fold;
mod folder;
mod idle;
mod live;
mod member;
mod monitor;
mod ranks;
mod sampler;
mod samples;
mod server;
mod sources;
mod symbols;
mod untracked;

pub use background::Background;
pub use descendants::adopt_orphans;
pub use description::{Description, host};
pub use folder::Folder;
pub use live::{Live, categories_on, list, reports_on};
pub use member::Detail;
pub use monitor::Monitor;

/// The file that is loaded into each of a job's processes.
pub const TRACKER_LIBRARY: &str = "libgpualloc_interpose.so";
