//! A site, or a sum of sites, with what is known of it beside its history.

use super::rise::Rise;
use super::rounds::{self, Point, Rounds};
use crate::format::{Category, Frame, Site, total};
use crate::sites::{is_users, passes_through};

const TORCH_MODULES: &str = "torch/nn/modules/module.py";
/// A stack that goes through one of these files of a framework is within a pass of a model.
const FILES_OF_A_PASS: [&str; 5] = [
    TORCH_MODULES,
    "flax/linen/module.py",
    "keras/src/layers/layer.py",
    "jax/_src/interpreters/ad.py",
    "tensorflow/python/eager/backprop.py",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Weights, and what is kept for training them.
    Model,
    Input,
    /// A module made it, in a program whose passes are counted.
    InPass,
    /// A model made it, but nothing tells one pass from the next.
    MaybeInPass,
    Other,
}

impl Kind {
    pub fn of(site: &Site, counts_passes: bool) -> Self {
        use Category::*;
        match site.category.as_ref().and_then(|category| category.known()) {
            Some(Parameters | Buffers | Gradients | Optimizer | Workspace) => Self::Model,
            _ if site.is_servers_cache() => Self::Model,
            Some(Inputs) => Self::Input,
            _ if counts_passes && passes_through(&site.stack, TORCH_MODULES) => Self::InPass,
            Some(Activations) => Self::MaybeInPass,
            _ if FILES_OF_A_PASS.iter().any(|file| passes_through(&site.stack, file)) => Self::MaybeInPass,
            _ => Self::Other,
        }
    }
}

pub struct Subject<'a> {
    /// The largest, for a sum. None for the sites that had no room for a history of their own.
    pub site: Option<&'a Site>,
    /// For a sum, the innermost frames that its sites share.
    pub stack: &'a [Frame],
    pub kind: Kind,
    /// One for each round of the period.
    pub points: Vec<Point>,
    /// It has been empty of late, so its blocks do not last.
    pub is_temporary: bool,
    /// The most that it held before the period.
    pub earlier_ceiling_bytes: u64,
    /// What it held at the end of the run's last stretch.
    pub final_bytes: u64,
}

impl Subject<'_> {
    /// There must be at least one.
    pub fn sum(subjects: &[&Self]) -> Self {
        let largest = subjects.iter().max_by_key(|subject| subject.final_bytes).unwrap_or(&subjects[0]);
        let shared = |other: &&Self| other.stack.iter().zip(largest.stack).take_while(|(a, b)| a == b).count();
        Self {
            stack: &largest.stack[..subjects.iter().map(shared).min().unwrap_or(0)],
            points: rounds::sum(subjects.iter().map(|subject| &subject.points[..])),
            earlier_ceiling_bytes: total(subjects.iter().map(|subject| subject.earlier_ceiling_bytes)),
            final_bytes: total(subjects.iter().map(|subject| subject.final_bytes)),
            ..**largest
        }
    }

    pub fn is_empty_now(&self) -> bool {
        self.site.is_some_and(|site| site.live_bytes == 0)
    }

    /// It has freed nothing, and has made blocks after the first round.
    pub fn only_rises(&self) -> bool {
        let floors = || self.points.iter().map(|point| point.floor_bytes);
        self.points.iter().all(|point| point.ceiling_bytes == point.last_bytes)
            && floors().is_sorted()
            && floors().nth(1) < floors().next_back()
    }

    /// A module replaces its blocks by larger ones from pass to pass, as a decoder does with its keys and values.
    pub fn is_decoders_cache(&self, rise: &Rise) -> bool {
        self.kind == Kind::InPass && rise.rounds == Rounds::Passes && !rise.adds_blocks()
    }

    /// How many blocks were made on the user's line that leads to it, or beneath that line, and not kept.
    pub fn frees_of_line(&self, sites: &[Site]) -> u64 {
        let Some(own) = self.site else { return 0 };
        fn outermost_first(site: &Site) -> impl Iterator<Item = &Frame> {
            site.stack.iter().rev().filter(|frame| is_users(frame))
        }
        let line: Vec<&Frame> = outermost_first(own).collect();
        let is_beneath = |site: &&Site| match line[..] {
            [] => site.stack == own.stack,
            _ => outermost_first(site).take(line.len()).eq(line.iter().copied()),
        };
        let allocs =
            total(sites.iter().filter(|site| site.layer == own.layer).filter(is_beneath).map(|one| one.allocs));
        allocs.saturating_sub(self.points.iter().map(|point| point.last_blocks).max().unwrap_or(0))
    }
}
