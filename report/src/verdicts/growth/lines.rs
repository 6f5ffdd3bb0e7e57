//! Turns verdicts on sites into the report's lines of growth.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::rounds::Rounds;
use super::rules::Verdict;
use super::subject::Subject;
use crate::format::{Growth, GrowthVerdict, Layer, total};
use crate::sites::{Label, is_users};

/// A list of losses gains a few hundred bytes a step for ever, and does no harm.
pub const NOTABLE_BYTES: u64 = 256 << 10;
/// Smaller lines keep only the frames that name them, so that the report stays small.
const MOST_WHOLE_STACKS: usize = 64;

#[derive(Default)]
pub struct Lines {
    pub growing: Vec<Growth>,
    pub unsure: Vec<Growth>,
}

impl Lines {
    pub(super) fn add(&mut self, layer: &Layer, subject: &Subject, verdict: &Verdict) {
        let (list, rise, uncertainty) = match verdict {
            Verdict::Steady => return,
            Verdict::Unsure(rise, uncertainty) => (&mut self.unsure, rise, Some((*uncertainty).into())),
            Verdict::Growing(rise) => (&mut self.growing, rise, None),
        };
        list.push(Growth {
            layer: layer.clone(),
            library: subject.site.and_then(|site| site.library.clone()),
            category: subject.site.and_then(|site| site.category.clone()),
            grown_bytes: rise.grown_bytes(),
            live_blocks: rise.blocks(),
            bytes_per_step: (rise.rounds == Rounds::Steps).then(|| rise.bytes_per_round()),
            bytes_per_pass: (rise.rounds == Rounds::Passes).then(|| rise.bytes_per_round()),
            bytes_per_s: rise.bytes_per_s().round() as u64,
            since_s: rise.since_s(),
            released: subject.final_bytes < rise.points[rise.last()].floor_bytes - rise.gain_bytes() / 2,
            uncertainty,
            keepers: None,
            stack: subject.stack.to_vec(),
        });
    }

    pub fn extend(mut self, other: Self) -> Self {
        self.growing.extend(other.growing);
        self.unsure.extend(other.unsure);
        self
    }

    /// With one entry for each way through the user's code.
    pub fn largest_first(self) -> Self {
        Self { growing: by_trail(self.growing), unsure: by_trail(self.unsure) }
    }

    pub fn verdict(&self) -> GrowthVerdict {
        let [growing, unsure] = [&self.growing, &self.unsure].map(|lines| total(lines.iter().map(|it| it.grown_bytes)));
        if growing >= NOTABLE_BYTES {
            GrowthVerdict::Growing
        } else if growing.saturating_add(unsure) >= NOTABLE_BYTES {
            GrowthVerdict::Unsure
        } else {
            GrowthVerdict::Steady
        }
    }
}

fn by_trail(mut lines: Vec<Growth>) -> Vec<Growth> {
    lines.sort_by_key(|line| Reverse(line.grown_bytes));
    let mut sums: BTreeMap<_, Growth> = BTreeMap::new();
    for line in lines {
        let key = (line.layer.clone(), line.library.clone(), Label::trail(&line.stack));
        sums.entry(key).and_modify(|sum| sum.add(&line)).or_insert(line);
    }
    let mut sums: Vec<Growth> = sums.into_values().collect();
    sums.sort_by_key(|line| Reverse(line.grown_bytes));
    for line in sums.iter_mut().skip(MOST_WHOLE_STACKS) {
        line.stack.retain(is_users);
    }
    sums
}
