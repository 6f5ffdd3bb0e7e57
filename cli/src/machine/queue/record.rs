//! What one request tells the others. Every user can read it, so it has no command-line arguments.

use std::time::Duration;
use std::{fmt, process};

use gpualloc_report::Uuid;
use gpualloc_report::text::Size;
use jiff::Timestamp;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::machine::nvml::Card;
use crate::system::pids;
use crate::units::Need;

/// A process that has not written its record for this long is taken to be stopped.
pub const LEASE: Duration = Duration::from_secs(5);

/// A time that all processes of the machine agree on, and that setting the date does not move.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Tick(u64);

impl Tick {
    pub fn now() -> Self {
        let time = clock_gettime(ClockId::Monotonic);
        Self(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
    }

    /// Zero if `earlier` is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub pid: u32,
    pub pid_namespace: Option<u64>,
    pub program: String,
    pub demand: Demand,
    pub stage: Stage,
    /// When it began to wait, or to hold.
    pub since: Timestamp,
    pub arrived: Tick,
    pub written: Tick,
    /// The cards that it holds or takes, or all that could serve it while it waits.
    pub shares: Vec<Share>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Holding,
    /// It has chosen, and is making sure that nobody chose the same at the same moment.
    Taking,
    Waiting,
}

/// What a request asks of the machine.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Demand {
    pub gpus: usize,
    pub need: Option<Need>,
    pub max_used_bytes: Option<u64>,
}

/// A request's interest in one card.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Share {
    pub uuid: Uuid,
    pub need_bytes: Option<u64>,
    /// What the job has taken from the driver.
    pub used_bytes: u64,
    /// The bytes of each process on the card at that time. If they shrink, `used_bytes` may be out of date.
    pub seen: Vec<(u32, u64)>,
    /// The job has allocated and then paused, so the card no longer looks emptier than it will be.
    pub started: bool,
}

impl Record {
    pub fn arriving(program: String, demand: Demand) -> Self {
        Self {
            pid: process::id(),
            pid_namespace: pids::namespace(),
            program,
            demand,
            stage: Stage::Waiting,
            since: Timestamp::now(),
            arrived: Tick::now(),
            written: Tick::now(),
            shares: Vec::new(),
        }
    }

    /// A line of JSON and a line with its checksum, by which a reader notices that it was overtaken by a write.
    pub(super) fn encode(&self) -> serde_json::Result<String> {
        let json = serde_json::to_string(self)?;
        Ok(format!("{json}\n{}\n", checksum(json.as_bytes())))
    }

    /// The tail of a longer, earlier record may follow.
    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let mut lines = bytes.split(|&byte| byte == b'\n');
        let json = lines.next()?;
        (lines.next()? == checksum(json).as_bytes()).then(|| serde_json::from_str(str::from_utf8(json).ok()?).ok())?
    }
}

/// FNV-1a. The standard library's hash may differ between two builds that share a queue.
pub(super) fn checksum(bytes: &[u8]) -> String {
    let step = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    format!("{:016x}", bytes.iter().fold(0xcbf2_9ce4_8422_2325, step))
}

impl Demand {
    /// None where no size was asked for, or a share of a card whose size is unknown.
    pub fn need_bytes(&self, card: &Card) -> Option<u64> {
        match self.need? {
            Need::Bytes(bytes) => Some(bytes),
            Need::Percent(percent) => {
                Some(((card.total_bytes? as f64 * percent / 100.0) as u64).min(card.usable_bytes()?))
            }
        }
    }
}

/// Such as `2 GPUs with 8.00 GiB free each`.
impl fmt::Display for Demand {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (plural, each) = if self.gpus == 1 { ("", "") } else { ("s", " each") };
        write!(formatter, "{} GPU{plural}", self.gpus)?;
        match (self.need, self.max_used_bytes.map(Size)) {
            (None, None) => Ok(()),
            (Some(need), None) => write!(formatter, " with {need} free{each}"),
            (None, Some(most)) => write!(formatter, " with at most {most} used{each}"),
            (Some(need), Some(most)) => write!(formatter, " with {need} free and at most {most} used{each}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_that_is_partly_overwritten_is_the_old_one_the_new_one_or_none() {
        let demand = Demand { gpus: 1, need: Some(Need::Percent(75.0)), max_used_bytes: None };
        let old = Record { shares: vec![Share::default()], ..Record::arriving("a\nb".into(), demand) };
        let new = Record { stage: Stage::Holding, pid: 7, shares: vec![], ..old.clone() };
        let (old_text, new_text) = (old.encode().unwrap(), new.encode().unwrap());
        let after = |written| Record::decode((new_text[..written].to_owned() + &old_text[written..]).as_bytes());
        assert_eq!((after(0), after(new_text.len())), (Some(old.clone()), Some(new.clone())));
        assert!((0..new_text.len()).filter_map(after).all(|read| read == old || read == new));
    }
}
