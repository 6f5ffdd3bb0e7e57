//! Judges each trial by the readings that were taken before, during and after it.

use gpualloc_report::{Layer, Layers, Uuid};
use serde::Serialize;

use super::probe::Attempt;
use super::trials::Refusal;

/// The driver hands out whole pages, and a pool grows in steps of this size.
const ROUNDING_BYTES: u64 = 32 << 20;

#[derive(Default, Serialize)]
pub struct Diagnosis {
    pub ok: bool,
    /// Why the checks could not be made, or not to their end.
    pub problem: Option<String>,
    pub simulated: bool,
    /// As the driver gives it: 12090 is CUDA 12.9.
    pub cuda_version: Option<i32>,
    pub devices: Vec<Device>,
    pub checks: Vec<Check>,
}

#[derive(Serialize)]
pub struct Device {
    pub uuid: Uuid,
    pub name: String,
}

impl Diagnosis {
    pub fn count(&self, verdict: Verdict) -> usize {
        self.checks.iter().filter(|check| check.verdict == verdict).count()
    }

    pub fn conclude(mut self) -> Self {
        if self.count(Verdict::Skipped) == self.checks.len() {
            self.problem.get_or_insert("nothing could be allocated; choose a GPU with CUDA_VISIBLE_DEVICES".into());
        }
        Self { ok: self.problem.is_none() && self.count(Verdict::Failed) == 0, ..self }
    }
}

/// Everyone's figures at one pause of the probe.
pub struct Reading {
    pub live_bytes: Layers<u64>,
    pub free_bytes: Option<u64>,
    /// The process's, or the whole card's where NVML does not list the process.
    pub nvml_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    Skipped,
    Failed,
}

/// The figures are how much each rose while the block was held.
#[derive(Serialize)]
pub struct Check {
    pub memory: String,
    pub route: String,
    pub ordinal: u32,
    pub layer: Layer,
    pub asked_bytes: u64,
    pub counted_bytes: Option<u64>,
    pub cuda_bytes: Option<u64>,
    pub nvml_bytes: Option<u64>,
    pub verdict: Verdict,
    pub note: Option<String>,
}

impl Check {
    /// The readings are from before the allocation, while it is held, and after its free.
    pub fn of(attempt: Attempt, readings: &[Reading]) -> Self {
        let Attempt { memory, route, ordinal, layer, asked_bytes, refusal } = attempt;
        let rise = |to: usize, figure: &dyn Fn(&Reading) -> Option<i128>| {
            u64::try_from((figure(readings.get(to)?)? - figure(readings.first()?)?).max(0)).ok()
        };
        let live = |reading: &Reading| Some(reading.live_bytes.get(&layer).copied().unwrap_or(0).into());
        let (counted_bytes, left_bytes) = (rise(1, &live), rise(2, &live));
        let cuda_bytes = rise(1, &|reading| Some(-i128::from(reading.free_bytes?)));
        let nvml_bytes = rise(1, &|reading| Some(reading.nvml_bytes?.into()));
        let mut others = [cuda_bytes, nvml_bytes].into_iter().flatten();
        let disagree = layer == Layer::DRIVER && others.any(|bytes| bytes.abs_diff(asked_bytes) > ROUNDING_BYTES);
        let (verdict, note) = match refusal {
            Some(Refusal::Unavailable(why)) => (Verdict::Skipped, Some(why)),
            Some(Refusal::Error(why)) => (Verdict::Failed, Some(why)),
            None if counted_bytes != Some(asked_bytes) => (Verdict::Failed, Some("it was miscounted".into())),
            None if left_bytes != Some(0) => (Verdict::Failed, Some("its free was missed".into())),
            // Neighbours move those figures, so they cannot fail a check.
            None => (Verdict::Ok, disagree.then(|| "the card's figures differ".into())),
        };
        Self { memory, route, ordinal, layer, asked_bytes, counted_bytes, cuda_bytes, nvml_bytes, verdict, note }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 64 MiB are asked for. Each reading is the tracker's MiB and the card's.
    fn check(readings: [(u64, u64); 3]) -> (Verdict, bool) {
        let readings = readings.map(|(live, used)| Reading {
            live_bytes: [(Layer::DRIVER, live << 20)].into(),
            free_bytes: Some((1000 - used) << 20),
            nvml_bytes: None,
        });
        let (memory, route, layer) = (String::new(), String::new(), Layer::DRIVER);
        let check =
            Check::of(Attempt { memory, route, ordinal: 0, layer, asked_bytes: 64 << 20, refusal: None }, &readings);
        (check.verdict, check.note.is_some())
    }

    #[test]
    fn a_missed_or_doubled_allocation_and_a_missed_free_fail() {
        assert_eq!(check([(5, 300), (69, 366), (5, 300)]), (Verdict::Ok, false));
        for live in [[5, 5, 5], [5, 133, 5], [5, 69, 69]] {
            assert_eq!(check(live.map(|live| (live, 300))).0, Verdict::Failed);
        }
    }

    #[test]
    fn a_neighbour_gets_a_note_and_fails_nothing() {
        assert_eq!(check([(0, 300), (64, 100), (0, 900)]), (Verdict::Ok, true));
    }
}
