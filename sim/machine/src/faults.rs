//! The oddities of real machines that a test can switch on. sim/README.md lists them.

use std::{env, fs};

/// The lines of the file that `GPUALLOC_SIM_FAULTS` names, each `NAME[@INDEX] [VALUE]`.
#[derive(Default)]
pub struct Faults(Vec<u8>);

impl Faults {
    pub fn read() -> Self {
        Self(env::var_os("GPUALLOC_SIM_FAULTS").and_then(|path| fs::read(path).ok()).unwrap_or_default())
    }

    fn values(&self, name: &str, index: usize) -> impl Iterator<Item = &[u8]> {
        let for_this_card = format!("{name}@{index}");
        self.0.split(|&byte| byte == b'\n').filter_map(move |line| {
            let mut parts = line.trim_ascii().splitn(2, |&byte| byte == b' ');
            let key = parts.next()?;
            (key == name.as_bytes() || key == for_this_card.as_bytes()).then(|| parts.next().unwrap_or_default())
        })
    }

    pub fn text(&self, name: &str, index: usize) -> Option<&[u8]> {
        self.values(name, index).last()
    }

    pub fn has(&self, name: &str, index: usize) -> bool {
        self.text(name, index).is_some()
    }

    pub fn number(&self, name: &str, index: usize) -> Option<u64> {
        str::from_utf8(self.text(name, index)?).ok()?.parse().ok()
    }

    pub fn instances(&self, index: usize) -> u32 {
        self.number("mig", index).map_or(0, |count| count.min(7) as u32)
    }

    /// The PID and bytes of each made-up process.
    pub fn processes(&self, index: usize) -> Vec<(u32, u64)> {
        let parse = |value| {
            let (pid, bytes) = str::from_utf8(value).ok()?.split_once(' ')?;
            Some((pid.parse().ok()?, bytes.parse().ok()?))
        };
        self.values("process", index).filter_map(parse).collect()
    }
}
