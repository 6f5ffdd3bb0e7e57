//! One try: one run of the command on one card.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use super::Question;
use super::progress::Progress;
use super::question::Length;
use crate::protect::Protection;
use crate::simulate::Shape;

/// What the tries on one card have in common.
#[derive(Clone)]
pub struct Setup<'a> {
    pub question: &'a Question,
    pub shape: Shape,
    /// `NAME=value`, as a shell takes it.
    pub setting: Option<String>,
    pub protection: &'a Protection,
    /// The part of the host's cores that is left to it, if other tries run meanwhile.
    pub cores: Option<usize>,
}

/// What differs between the tries on one card.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub value: u64,
    pub length: Length,
}

pub struct Trial {
    pub words: Vec<OsString>,
    pub length: Length,
    pub progress: Progress,
}

impl<'a> Setup<'a> {
    pub fn new(question: &'a Question, shape: Shape, protection: &'a Protection) -> Self {
        Self { question, shape, setting: None, protection, cores: None }
    }

    pub fn machine_shape(&self) -> Shape {
        self.shape.clone().for_world(self.question.world.ranks.unwrap_or(1))
    }

    pub fn margin_bytes(&self) -> u64 {
        self.question.margin.bytes_of(self.shape.card.total_bytes)
    }

    /// What is left of the card beside the margin and a context.
    pub fn room_bytes(&self) -> u64 {
        self.shape.card.total_bytes.saturating_sub(self.margin_bytes() + self.shape.card.context_bytes)
    }

    pub fn trial(&self, Order { value, length }: Order) -> Trial {
        let shown = self.question.command.has_value().then_some(value);
        let progress = Progress::new(&self.shape.name(), shown, self.setting.as_deref(), length);
        Trial { words: self.question.command.with(value), length, progress }
    }
}
