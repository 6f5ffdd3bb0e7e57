//! The file that describes a machine's cards, which are all alike. sim/README.md gives its keys.

use crate::MAX_CARDS;

pub const FILE: &str = "cards";

pub struct Description {
    pub count: usize,
    pub name: String,
    /// The major and the minor version.
    pub capability: [i32; 2],
    pub multiprocessors: i32,
    pub board_bytes: u64,
    pub reserved_bytes: u64,
    pub context_bytes: u64,
    /// `reserved_bytes` is then what the host uses, which is part of CUDA's total.
    pub shares_host_memory: bool,
}

impl Description {
    pub fn parse(text: &str) -> Option<Self> {
        let value = |key: &str| text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' '));
        let (major, minor) = value("capability")?.split_once('.')?;
        Some(Self {
            count: value("count")?.parse().ok().filter(|count| (1..=MAX_CARDS).contains(count))?,
            name: value("name")?.to_owned(),
            capability: [major.parse().ok()?, minor.parse().ok()?],
            multiprocessors: value("multiprocessors")?.parse().ok()?,
            board_bytes: value("board_bytes")?.parse().ok()?,
            reserved_bytes: value("reserved_bytes")?.parse().ok()?,
            context_bytes: value("context_bytes")?.parse().ok()?,
            shares_host_memory: value("shares_host_memory") == Some("true"),
        })
    }
}
