//! What a simulated process did that the simulator gets wrong, as it noted in the machine's folder.

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use gpualloc_report::{Doubt, Layer, Process, Warning, WarningCode};

/// The simulated driver writes a file of this name and a PID, with a line `KIND[ PLACE]` for each note.
const NOTES: &str = "notes-";
/// The simulated NCCL's messages, which a killed job leaves unread.
const MESSAGES: &str = "nccl-";
const LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);

/// Files are stamped by a clock that lags by up to a tick.
const FILE_CLOCK_LAG: Duration = Duration::from_millis(20);

const PLACES_SHOWN: usize = 3;

/// A read of floats, which most often only logs a loss, and so is no doubt.
const FLOAT_READ: &str = "uncomputed-read";
const STEERING_READ: &str = "uncomputed-value";

/// By kind, which is also the doubt's code. `{}` stands for the places. docs/accuracy.md has the evidence.
const DOUBTS: &[(&str, &str)] = &[
    (
        "convolution",
        "cuDNN's workspace for convolutions is not simulated; against real cards, such runs were from 30% too low to \
         7% too high",
    ),
    (
        "cudnn-attention",
        "attention ran on cuDNN, whose workspace is not simulated; the peak is too low by that much, which has not \
         been measured on a real card",
    ),
    (
        "nccl",
        "NCCL's own memory is an estimate of 0.5 to 0.7 GiB for each communicator; real ones have taken from 0.5 to \
         2 GiB, and up to 4 GiB after an all-to-all",
    ),
    (
        "mirrored-peer",
        "rank 0 exchanged data with single ranks, as a pipeline does; those ranks were not run, and may need more",
    ),
    (
        "value-dependent-shape",
        "a tensor's shape depends on values that were not computed{}; its real size may be anything up to that of \
         its input",
    ),
    (
        STEERING_READ,
        "the program read an integer or a bool that was not computed{}; if a branch, a loop or a shape depends on \
         it, a real run may differ by any amount",
    ),
    (
        "no-values",
        "integer and bool tensors were not computed{}; loops on them may never end, and a transformer's mask checks \
         have added 10%",
    ),
];

const XLA: (&str, &str) = (
    "xla",
    "XLA's autotuning is off, so its trial buffers are missing and a real run may choose other kernels; no JAX or \
     TensorFlow run has been compared with a real card",
);

#[derive(Default)]
pub struct Notes(String);

impl Notes {
    /// An older file is that of an earlier process with the same PID.
    pub fn read(folder: &Path, pid: u32, since: SystemTime) -> Self {
        let path = folder.join(format!("{NOTES}{pid}"));
        let is_fresh = modified(&path).is_some_and(|at| at + FILE_CLOCK_LAG >= since);
        let bytes = is_fresh.then(|| fs::read(path).ok()).flatten().unwrap_or_default();
        Self(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// None if there is no note of these kinds, and otherwise text such as ` (train.py:12)`, or none.
    fn places(&self, kinds: &[&str]) -> Option<String> {
        let notes = self.0.lines().map(|line| line.split_once(' ').unwrap_or((line, "")));
        let notes: Vec<_> = notes.filter(|(kind, _)| kinds.contains(kind)).collect();
        let mut places: Vec<&str> = Vec::new();
        for (_, place) in &notes {
            if !place.is_empty() && !places.contains(place) {
                places.push(place);
            }
        }
        (!notes.is_empty()).then(|| match places.len() {
            0 => String::new(),
            1..=PLACES_SHOWN => format!(" ({})", places.join(", ")),
            _ => format!(" ({} and elsewhere)", places[..PLACES_SHOWN].join(", ")),
        })
    }

    pub fn warning(&self) -> Option<Warning> {
        let places = self.places(&[FLOAT_READ, STEERING_READ])?;
        let message = format!(
            "the program read back results that no kernel computed{places}; that is harmless if it only logs them"
        );
        Some(Warning::new(WarningCode::UncomputedRead, message))
    }

    /// `process` is the simulated one that left these notes.
    pub fn doubts(&self, process: &Process) -> Vec<Doubt> {
        let mut layers = process.devices.iter().flat_map(|usage| usage.layers.keys());
        let uses_xla = layers.any(|layer| [Layer::JAX, Layer::TENSORFLOW].contains(layer));
        let xla = uses_xla.then(|| Doubt { code: XLA.0.into(), message: XLA.1.into() });
        let noted = |&(code, message): &(&str, &str)| {
            Some(Doubt { code: code.into(), message: message.replace("{}", &self.places(&[code])?) })
        };
        DOUBTS.iter().filter_map(noted).chain(xla).collect()
    }
}

fn modified(path: &Path) -> Option<SystemTime> {
    fs::symlink_metadata(path).and_then(|found| found.modified()).ok()
}

pub fn remove_old(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let is_left =
            entry.file_name().to_str().is_some_and(|name| name.starts_with(NOTES) || name.starts_with(MESSAGES));
        if is_left && modified(&entry.path()).is_some_and(|at| at + LIFETIME < SystemTime::now()) {
            let _ = fs::remove_file(entry.path());
        }
    }
}
