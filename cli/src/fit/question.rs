//! What the user asks of `fit`.

use std::time::Duration;

use super::{Margin, Range, Template};
use crate::protect;
use crate::simulate::{Shape, World};

/// By then a job has made its optimizer's state, and taken some steps beside that.
pub const FIRST_STEPS: u64 = 10;

/// How much of the job a try runs.
#[derive(Clone, Copy, PartialEq)]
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
            Self::Start => Some(FIRST_STEPS),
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
    /// Of a try that decides.
    pub(super) fn length(&self) -> Length {
        self.steps.map_or(Length::WholeJob, Length::Asked)
    }
}
