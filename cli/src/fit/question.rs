//! What the user asks of `fit`.

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Margin, Range, Template};
use crate::protect::{self, Protection};
use crate::simulate::{Shape, World};

/// By then a job has made its optimizer's state, and taken two steps beside that.
pub const START_STEPS: u64 = 3;
/// A whole job that fails before this has given no answer.
pub const FIRST_STEPS: u64 = 10;

/// How much of the job a try runs.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Length {
    /// The steps of `--steps`, and nothing after them counts.
    Asked(u64),
    Start,
    WholeJob,
}

impl Length {
    pub fn steps(self) -> Option<u64> {
        match self {
            Self::Asked(steps) => Some(steps),
            Self::Start => Some(START_STEPS),
            Self::WholeJob => None,
        }
    }
}

pub struct Question {
    pub command: Template,
    pub cards: Vec<Shape>,
    pub range: Range,
    pub steps: Option<u64>,
    pub margin: Margin,
    pub timeout: Duration,
    pub world: World,
    pub protection: protect::Flags,
}

impl Question {
    /// With a layer of its own.
    pub(super) fn protect(&self) -> Result<Protection> {
        Protection::prepare(self.protection, self.command.words())
    }

    /// Of a try that decides.
    pub(super) fn length(&self) -> Length {
        self.steps.map_or(Length::WholeJob, Length::Asked)
    }
}
