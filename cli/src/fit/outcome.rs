//! What came of one try.

use gpualloc_report::{Frame, Report};
use serde::{Deserialize, Serialize};

use super::engine::Engine;
use super::seen::Seen;

pub const WHAT_A_STEP_IS: &str = "only the steps of a PyTorch optimizer are seen, so call gpualloc.step() after \
    each of yours, or make the program end by itself after a few";

#[derive(Serialize, Deserialize)]
pub struct Outcome {
    pub ending: Ending,
    pub report: Report,
    /// As it stood before the try was ended.
    pub seen: Seen,
    pub engine: Engine,
    /// The end of what it wrote to stdout and stderr.
    pub output: String,
}

#[derive(Serialize, Deserialize, PartialEq)]
pub enum Ending {
    ByItself,
    AfterItsSteps,
    /// A serving engine was ready, or had refused.
    OnEnginesWord,
    /// It ran out of memory, and was still running well after that. If it ran out `again`, it had caught the error.
    AfterRunningOut {
        again: bool,
    },
    /// With the stack of its main thread, if it is Python's. Innermost first.
    AtTimeout(Vec<Frame>),
    /// It held this much of the host's memory, and little was left.
    ForTheHost(u64),
}
