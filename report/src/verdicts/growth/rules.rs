//! Decides whether a site's rise is growth. All of growth's thresholds are here.

use super::rise::Rise;
use super::rounds::{Period, Point, Rounds};
use super::subject::{Kind, Subject};
use crate::format::{Site, Uncertainty};

/// Fewer can be a warm-up. A program that ran out had no chance to show more, so there fewer count.
const FEWEST_RISES: usize = 5;
const FEWEST_RISES_BEFORE_FAILURE: usize = 3;
/// With no steps or passes, a line that keeps fewer blocks may only be setting the program up.
const FEWEST_BLOCKS: u64 = 12;
/// More than a model has layers, and more than one line makes as it loads a model.
const MOST_LAYERS: u64 = 256;
const MOST_TENSORS: u64 = 2048;
/// Loading frees up to this many blocks for each that it keeps, as it converts them.
const MOST_CONVERSIONS: u64 = 6;
/// PyTorch gives a request a block that is larger by up to this much, rather than split it.
const UNSPLIT_BYTES: u64 = 1 << 20;
/// Requests and epochs differ in length. A rise of up to this many times what came back before is one more of them.
const USUAL_SPREAD: u64 = 2;
/// And from this many times on, it is not.
const WIDEST_SPREAD: u64 = 4;
/// Old stretches are merged, so a rise and fall within this part of the run may not show in the floors.
const HIDDEN_PART: u64 = 6;
/// A leak gains half in the later half of its rounds. A cache that fills gains less than this part there.
const SLOWING_PART: u64 = 3;
/// A rise has stopped once it has been flat for this part of its rounds, and for two of its longest pauses.
const STOPPED_PART: u64 = 10;
/// After a release, a program has gone on if it runs for this part of the rounds of the rise.
const WENT_ON_PART: u64 = 4;
/// A decoder's tokens and masks grow with its cache, and by less than this part as much.
const TOKENS_PART: u64 = 32;
/// A mask grows with the square of an input, so what follows the inputs can gain this many times their share.
const MOST_GAIN_OVER_INPUTS: f64 = 3.0;

pub enum Verdict {
    Steady,
    Unsure(Rise, Uncertainty),
    Growing(Rise),
}

impl Verdict {
    /// With no steps or passes, a few blocks from several places are how any program begins.
    pub fn shows_little(&self) -> bool {
        match self {
            Self::Unsure(rise, Uncertainty::FewRounds) if rise.rounds == Rounds::Returns => rise.count() < FEWEST_RISES,
            Self::Unsure(rise, Uncertainty::FewRounds) => rise.count() < FEWEST_RISES_BEFORE_FAILURE,
            other => matches!(other, Self::Steady),
        }
    }

    pub fn rise(&self) -> Option<&Rise> {
        match self {
            Self::Steady => None,
            Self::Unsure(rise, _) | Self::Growing(rise) => Some(rise),
        }
    }
}

/// What the sites of one layer did in one period.
pub struct Evidence<'a> {
    pub period: &'a Period,
    pub sites: &'a [Site],
    /// The period ends with a failed allocation.
    pub failed: bool,
    /// The sum of the model's inputs.
    pub inputs: Vec<Point>,
    /// Of the sites that may be a decoder's cache.
    pub decoder_blocks: u64,
    pub decoder_gain_bytes: u64,
    /// The sites that give back all that they take in a round, and their sum.
    pub temporaries: Vec<&'a [Point]>,
    pub all_temporaries: Vec<Point>,
}

impl Evidence<'_> {
    pub fn verdict(&self, subject: &Subject) -> Verdict {
        Rise::of(self.period.rounds, &subject.points).map_or(Verdict::Steady, |rise| self.judge(subject, rise))
    }

    fn judge(&self, subject: &Subject, rise: Rise) -> Verdict {
        let is_within_one_round = rise.rounds == Rounds::Returns && matches!(subject.kind, Kind::Model | Kind::InPass);
        if is_within_one_round || has_come_back(&rise) || was_as_high_before(subject, &rise) || self.has_settled(&rise)
        {
            return Verdict::Steady;
        }
        if !rise.adds_blocks() {
            let are_tokens = rise.gain_bytes() < self.decoder_gain_bytes / TOKENS_PART;
            if subject.kind == Kind::Input || follows(&rise, &self.inputs) || are_tokens {
                return Verdict::Steady;
            }
            if subject.is_decoders_cache(&rise) {
                // A decoder keeps keys and values, and drops them with its request.
                let is_dropped = self.decoder_blocks >= 2 && !self.failed && subject.is_empty_now();
                return if is_dropped { Verdict::Steady } else { Verdict::Unsure(rise, Uncertainty::MayBeCache) };
            }
            let mut others = self.temporaries.iter().filter(|points| !std::ptr::eq(**points, &subject.points[..]));
            if self.inputs.is_empty() && others.any(|points| follows(&rise, points)) {
                let is_sound = subject.is_temporary || follows(&rise, &self.all_temporaries);
                return if is_sound { Verdict::Steady } else { Verdict::Unsure(rise, Uncertainty::MayFollowInputs) };
            }
        }
        match self.uncertainty(subject, &rise) {
            Some(uncertainty) => Verdict::Unsure(rise, uncertainty),
            None => Verdict::Growing(rise),
        }
    }

    fn flat_rounds(&self, rise: &Rise) -> u64 {
        rise.rounds.between(rise.start_of(rise.last()), self.period.end)
    }

    /// It has been flat for longer than it rose, or it is a full buffer, in which each new block pushes one out.
    fn has_settled(&self, rise: &Rise) -> bool {
        let (flat_rounds, after) = (self.flat_rounds(rise), &rise.points[rise.last()..]);
        let is_while = flat_rounds >= FEWEST_RISES as u64;
        let turns_over = after.iter().filter(|point| point.ceiling_bytes > point.floor_bytes).count() >= FEWEST_RISES;
        let is_longer = flat_rounds > rise.span() && (is_while || rise.rounds != Rounds::Returns);
        // A block that doubles pauses for as long as all that came before.
        let may_be_pause = rise.count() >= FEWEST_RISES && !self.has_stopped(rise);
        (is_longer && !may_be_pause) || (is_while && captures_graphs(rise)) || (turns_over && self.has_stopped(rise))
    }

    fn has_stopped(&self, rise: &Rise) -> bool {
        self.flat_rounds(rise) > rise.longest_gap().saturating_mul(2).max(rise.span() / STOPPED_PART)
    }

    fn uncertainty(&self, subject: &Subject, rise: &Rise) -> Option<Uncertainty> {
        let fewest_rises = if self.failed { FEWEST_RISES_BEFORE_FAILURE } else { FEWEST_RISES };
        let is_pile = rise.rounds == Rounds::Returns && rise.adds_blocks();
        if rise.count() < fewest_rises || (is_pile && rise.blocks() < FEWEST_BLOCKS) {
            Some(Uncertainty::FewRounds)
        } else if captures_graphs(rise) || (is_pile && self.may_be_loading(subject, rise)) {
            Some(Uncertainty::MayBeLoading)
        } else if is_pile && subject.kind == Kind::MaybeInPass && rise.blocks() < MOST_LAYERS {
            Some(Uncertainty::MayBeOnePass)
        } else {
            let has_varied = rise.gain_bytes() < rise.returned_bytes().saturating_mul(WIDEST_SPREAD);
            let slows_down = rise.late_gain_bytes() < rise.gain_bytes() / SLOWING_PART;
            (has_varied || slows_down || self.has_stopped(rise)).then_some(Uncertainty::MayBeCache)
        }
    }

    /// A line that loads a model makes blocks of several sizes, and only that line frees any meanwhile. In a loop,
    /// other lines do work too, and each round keeps the same.
    fn may_be_loading(&self, subject: &Subject, rise: &Rise) -> bool {
        let [from, to] = [rise.first(), rise.last()].map(|point| rise.start_of(point).process_frees);
        let (frees, own_frees) = (to.saturating_sub(from), subject.frees_of_line(self.sites));
        let does_other_work = frees.saturating_sub(own_frees) >= FEWEST_BLOCKS / 2
            || own_frees.min(frees) / MOST_CONVERSIONS > rise.blocks();
        let [least, most] = [rise.block_sizes().min(), rise.block_sizes().max()].map(Option::unwrap_or_default);
        let has_one_size = most - least <= UNSPLIT_BYTES.min(least / 2);
        !does_other_work || !(has_one_size || rise.blocks() > MOST_TENSORS)
    }
}

/// A block that is freed just before its successor is made leaves no floor, though its site is never without one.
pub fn bridge_replacements(points: &mut [Point]) {
    let held = points.iter().skip_while(|point| point.last_blocks == 0);
    if held.skip_while(|point| point.last_blocks == 1).all(|point| point.last_blocks == 0) {
        points
            .iter_mut()
            .for_each(|point| (point.floor_bytes, point.floor_blocks) = (point.last_bytes, point.last_blocks));
    }
}

/// A leak that is freed as the program ends has still grown. So where a site is released and next to nothing follows,
/// this gives the remaining points what it held before.
pub fn undo_last_release(points: &mut [Point], period: &Period) {
    let height = |point: &Point| (point.floor_bytes, point.last_bytes);
    let Some((index, &top)) = points.iter().enumerate().max_by_key(|(_, point)| height(point)) else { return };
    let start = points.iter().find(|point| point.last_bytes > 0).map_or(top.from, |point| point.from);
    let later = &mut points[index + 1..];
    let is_released = later.last().is_some_and(|last| last.last_bytes < top.last_bytes / 2);
    let [before, after] = [(start, top.to), (top.to, period.end)].map(|(from, to)| period.rounds.between(from, to));
    let goes_on = after.saturating_mul(WENT_ON_PART) > before;
    let begins_again = later.windows(2).any(|pair| pair[1].last_bytes > pair[0].last_bytes);
    // A recurrent cell is called again and again for one backward pass, which frees what those calls saved.
    let was_one_pass =
        start.backward_passes == top.from.backward_passes && top.from.backward_passes < period.end.backward_passes;
    if is_released && !goes_on && !begins_again && !was_one_pass {
        later.iter_mut().for_each(|point| *point = Point { from: point.from, to: point.to, ..top });
    }
}

fn has_come_back(rise: &Rise) -> bool {
    rise.gain_bytes() <= rise.returned_bytes().saturating_mul(USUAL_SPREAD)
        && rise.blocks_since(rise.first()) <= rise.returned_blocks().saturating_mul(USUAL_SPREAD)
}

/// Where the floors cannot show that a site has come back from this height before, its ceilings do.
fn was_as_high_before(subject: &Subject, rise: &Rise) -> bool {
    let (earlier, later) = rise.points.split_at(rise.halfway());
    let (run_allocs, earlier_bytes) = (later[later.len() - 1].to.allocs, subject.earlier_ceiling_bytes);
    let is_recent = run_allocs.saturating_sub(later[0].from.allocs) < run_allocs / HIDDEN_PART;
    let before_bytes = if is_recent { ceiling(earlier).max(earlier_bytes) } else { earlier_bytes };
    ceiling(later) < before_bytes.saturating_add(rise.gain_bytes() / WIDEST_SPREAD)
}

/// A server captures a CUDA graph for each size of batch as it starts, and keeps what each one made.
fn captures_graphs(rise: &Rise) -> bool {
    let [first, halfway, last] = [rise.first() - 1, rise.halfway(), rise.last()].map(|at| rise.start_of(at).captures);
    rise.rounds != Rounds::Steps && first < halfway && halfway < last
}

/// Whether the ceiling of `other` rose as the site did.
fn follows(rise: &Rise, other: &[Point]) -> bool {
    let Some((earlier, later)) = other.split_at_checked(rise.halfway() + 1) else { return false };
    let factor = ceiling(later) as f64 / ceiling(&earlier[rise.first()..]) as f64;
    factor.is_finite() && (factor - 1.0) * MOST_GAIN_OVER_INPUTS > rise.late_factor() - 1.0
}

pub fn ceiling(points: &[Point]) -> u64 {
    points.iter().map(|point| point.ceiling_bytes).max().unwrap_or(0)
}

/// What a site lost all through another's rise. The activations of one early backward pass fall too, but not for long.
pub fn lost_meanwhile(points: &[Point], rise: &Rise) -> u64 {
    let floors: Vec<u64> = points[rise.first()..=rise.last()].iter().map(|point| point.floor_bytes).collect();
    let (first, halfway, last) = (floors[0], floors[rise.halfway() - rise.first()], floors[floors.len() - 1]);
    if floors.is_sorted_by(|a, b| a >= b) && halfway > last { first - last } else { 0 }
}

/// The two sites' floors are not taken at the same instants, so they need not match exactly.
pub fn makes_up_for(lost_bytes: u64, gained_bytes: u64) -> bool {
    lost_bytes >= gained_bytes - gained_bytes / WIDEST_SPREAD
}
