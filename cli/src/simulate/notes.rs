//! What a simulated process did that the simulator gets wrong, as it noted in the machine's folder.

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use gpualloc_report::{Doubt, Layer, Process, Warning, WarningCode};

/// The simulated driver writes a file of this name and a run's, with a line `PID KIND[ PLACE]` for each note.
const NOTES: &str = "notes-";
/// The simulated NCCL's messages, which a killed job leaves unread.
const MESSAGES: &str = "nccl-";
const LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);

const PLACES_SHOWN: usize = 3;

/// A read of floats, which most often only logs a loss, and so is no doubt.
const FLOAT_READ: &str = "uncomputed-read";
const STEERING_READ: &str = "uncomputed-value";

const GAP: (&str, &str) = (
    "gap",
    "the simulator lacks a function that the program called{}, and refused it; that is no fault of the program's, which \
     may have failed, or gone on without the GPU",
);

/// By kind, which is also the doubt's code. `{}` stands for the places. docs/accuracy.md has the evidence.
const DOUBTS: &[(&str, &str)] = &[
    GAP,
    (
        "convolution",
        "cuDNN's workspace for convolutions is missing, since only cuDNN 9.8 or later, beside the framework, can say \
         what it is; against real cards, such runs were from 30% too low to 7% too high",
    ),
    (
        "cudnn-attention",
        "cuDNN's workspace for attention is missing, since no cuDNN beside the framework could say what it is; the \
         peak is too low by that much",
    ),
    ("workspace", "a library's workspace is not simulated{}; the peak may be too low by that much"),
    (
        "recurrent",
        "cuDNN's memory for a recurrent network is an estimate, from the gates and states of each token; it has not \
         been compared with a real card",
    ),
    (
        "timed-choice",
        "the compiler chose its code by timing it{}, and simulated times mean nothing; where it could pad a product \
         it has, which needs more memory, and a real run may choose otherwise",
    ),
    (
        "nccl",
        "NCCL's own memory is an estimate of 0.5 to 0.7 GiB for each communicator; real ones have taken from 0.5 to \
         2 GiB, and up to 4 GiB after an all-to-all",
    ),
    (
        "server-estimate",
        "what vLLM's libraries and CUDA graphs take outside PyTorch is an estimate, a little above two published runs of \
         Llama 8B on H100s; other models and cards may differ by some hundred MiB",
    ),
    (
        "host-memory",
        "this card's memory is the host's; 6.4 GiB is set aside for the system, and all that the program holds on the \
         CPU would come out of the rest",
    ),
    (
        "mirrored-peer",
        "rank 0 exchanged data with single ranks, as a pipeline does; those ranks were not run, and may need more",
    ),
    (
        "value-dependent-shape",
        "a tensor's shape depends on values that were not computed{}; with nothing to go by, it was given the \
         largest size that it can have",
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

pub struct Notes(Vec<String>);

impl Notes {
    /// Of the run's processes whose PIDs are wanted.
    pub fn read(folder: &Path, run: &str, is_wanted: impl Fn(u32) -> bool) -> Self {
        let bytes = fs::read(folder.join(format!("{NOTES}{run}"))).unwrap_or_default();
        let own = |line: &str| {
            line.split_once(' ').filter(|(pid, _)| pid.parse().is_ok_and(&is_wanted)).map(|(_, note)| note.to_owned())
        };
        Self(String::from_utf8_lossy(&bytes).lines().filter_map(own).collect())
    }

    /// None if there is no note of these kinds, and otherwise text such as ` (train.py:12)`, or none.
    fn places(&self, kinds: &[&str]) -> Option<String> {
        let notes = self.0.iter().map(|line| line.split_once(' ').unwrap_or((line, "")));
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

    /// For processes that took no memory, and so have no place in the report for a doubt.
    pub fn gap_warning(&self) -> Option<Warning> {
        Some(Warning::new(WarningCode::SimulatorGap, GAP.1.replace("{}", &self.places(&[GAP.0])?)))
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

pub fn remove(folder: &Path, run: &str) {
    let _ = fs::remove_file(folder.join(format!("{NOTES}{run}")));
}

pub fn remove_old(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let is_left = entry.file_name().to_str().is_some_and(|name| {
            [NOTES, MESSAGES, gpualloc_sim_cudnn::FILE_PREFIX].iter().any(|start| name.starts_with(start))
        });
        if is_left && modified(&entry.path()).is_some_and(|at| at + LIFETIME < SystemTime::now()) {
            let _ = fs::remove_file(entry.path());
        }
    }
}
