//! Puts a failure's cause in words, with its evidence and what to do.

mod others;
mod pool;

use super::finding::{Evidence, Finding, line_of};
use super::{OutOfMemory, growth, settings};
use crate::format::{Category, Cause, total};
use crate::sites::{Holding, Label};
use crate::text::Size;
use crate::{diagnosis, wording};

const NO_REMEDY: [&str; 0] = [];

impl OutOfMemory<'_> {
    /// The likely cause. None for a report that gives none.
    pub fn explanation(&self) -> Option<Finding> {
        let named = self.failure.cause.as_ref()?;
        let Some(cause) = named.known() else {
            return Some(Finding { kind: "unknown", title: format!("Likely cause: {named}."), ..Finding::default() });
        };
        let finding = match cause {
            Cause::Size => self.size(),
            Cause::Growth => self.growth(),
            Cause::EarlierFailure => self.earlier_failure(),
            Cause::Fragmentation => self.fragmentation(),
            Cause::PrivatePools => self.private_pools(),
            Cause::OtherLibrary => self.other_library(),
            Cause::OwnJob => self.own_job(),
            Cause::Neighbour => self.neighbour(),
            Cause::Limit => self.limit(),
            Cause::Unknown => self.unknown(),
        };
        let title = format!("{}: {}", if cause == Cause::Unknown { "Cause" } else { "Likely cause" }, finding.title);
        let line = finding.line.clone().or_else(|| line_of(&Label::of(&self.failure.stack, None)));
        let mut finding = Finding { kind: cause.name(), is_fault: true, title, line, ..finding };
        finding.sentences.extend(self.other_suspects(cause));
        Some(finding)
    }

    fn needed_bytes(&self) -> u64 {
        self.failure.live_bytes.saturating_add(self.failure.requested_bytes)
    }

    fn size(&self) -> Finding {
        let (failure, usage, bytes) = (self.failure, self.placed.usage, self.needed_bytes());
        if self.placed.capacity_bytes().is_some_and(|bytes| failure.requested_bytes > bytes) {
            return said(
                "size. This one request is larger than the whole card.",
                ["Check its shape, or split it."],
                bytes,
            );
        }
        let of = |categories: &[Category]| {
            total(categories.iter().filter_map(|one| failure.categories.get(&(*one).into()).copied()))
        };
        let fixed_bytes = of(&[Category::Parameters, Category::Buffers, Category::Gradients, Category::Optimizer]);
        let activations = failure.categories.is_empty() || of(&[Category::Activations]) > failure.live_bytes / 5;
        let remedy = if fixed_bytes > failure.live_bytes / 10 * 9 && failure.requested_bytes < fixed_bytes / 2 {
            format!(
                "The model and what is kept for training it take {}, so a smaller batch will not help. Shard it over \
                 several cards, or take a smaller model or a larger card.",
                Size(fixed_bytes)
            )
        } else if let Some((line, held_bytes)) = self.pile() {
            format!(
                "{line} already held {} when it asked for more. If that is a model, it is too large for the card. If \
                 those are results, free them sooner or copy them to the host.",
                Size(held_bytes)
            )
        } else if failure.layer.is_framework() {
            let precision = if settings::has_low_precision(usage) { "" } else { "lower precision, " };
            let checkpointing =
                if activations && !settings::checkpoints(usage) { "activation checkpointing, " } else { "" };
            format!("Try a smaller batch, {precision}{checkpointing}or a larger card.")
        } else {
            "Try freeing earlier, smaller blocks, or a larger card.".to_owned()
        };
        said(format!("size. The program needed at least {}.", Size(bytes)), [remedy], bytes)
    }

    /// The line that asked, and its bytes, if it held much of the memory in several blocks and is in no pass of a
    /// model. They do not show whether it would ever have stopped.
    fn pile(&self) -> Option<(String, u64)> {
        let (failure, trail) = (self.failure, Label::trail(&self.failure.stack));
        let own = failure.holders.iter().filter(|holder| Label::trail(&holder.stack) == trail);
        let bytes = total(own.map(|holder| holder.live_bytes));
        let is_pile = failure.phase.is_none() && bytes > failure.live_bytes / 4 && bytes / 3 >= failure.requested_bytes;
        line_of(&Label::of(&failure.stack, None)).filter(|_| is_pile).map(|line| (line, bytes))
    }

    fn growth(&self) -> Finding {
        let lines = growth::by_place(&self.failure.growth);
        let Some(first) = lines.first() else { return said("growth.", NO_REMEDY, 0) };
        let mut finding = growth::of_lines(&lines);
        let has_steps = self.placed.process.steps.is_some() || self.failure.phase.is_some();
        if first.live_blocks > 2 && !has_steps && first.category.as_ref().is_none_or(|one| *one == Category::Other) {
            finding.sentences.push("If that line only loads a model, the model is too large for the card.".to_owned());
        }
        Finding { title: format!("growth. Memory grew steadily: {}.", growth::describe(first)), ..finding }
    }

    fn earlier_failure(&self) -> Finding {
        let earlier = self.failure.earlier_failure.clone().unwrap_or_default();
        let title = format!(
            "an earlier failure. The attempt that ran out at {} after {} still held {}.",
            Label::of(&earlier.stack, None).place(),
            wording::duration(earlier.at_s),
            Size(earlier.held_bytes)
        );
        let remedy = if earlier.stack.first().is_some_and(|frame| frame.library.is_none()) {
            "An exception keeps the variables of every function that it came through. Retry after the `except` block \
             has ended, and keep no reference to the exception."
        } else {
            "Free what the failed attempt took before trying again."
        };
        let evidence = Evidence::of_holdings(&Holding::of_holders(&earlier.holders));
        Finding { evidence, ..said(title, [remedy], earlier.held_bytes) }
    }

    fn unknown(&self) -> Finding {
        let failure = self.failure;
        let reason = match diagnosis::suspects(&self.usages, self.placed, failure).first() {
            Some(_) if failure.step == Some(1) => {
                "The first forward pass had not ended, so it may need much more than it had asked for by then."
            }
            _ if failure.device_free_bytes.is_some_and(|bytes| bytes > failure.requested_bytes) => {
                "The driver refused a request for which the card had room a moment later."
            }
            _ => "Much of the card was held by something that gpualloc could not see. `gpualloc devices` may show it.",
        };
        said("unknown. The evidence does not decide.", [reason], self.needed_bytes())
    }

    /// Those that were not blamed, and held at least a quarter as much as the first.
    fn other_suspects(&self, blamed: Cause) -> Option<String> {
        let suspects = diagnosis::suspects(&self.usages, self.placed, self.failure);
        let least_bytes = suspects.first()?.bytes / 4;
        let others = suspects.iter().filter(|suspect| suspect.cause != blamed && suspect.bytes >= least_bytes);
        let phrases = others.map(|suspect| {
            let what = match suspect.cause {
                Cause::Growth => "had accumulated",
                Cause::EarlierFailure => "was left by an earlier failure",
                Cause::PrivatePools => "was kept in private pools",
                Cause::OtherLibrary => "was held by other libraries",
                Cause::OwnJob => "was held by this job's other processes",
                Cause::Neighbour => "was held by other people's processes",
                _ => "was cached in pieces that did not fit",
            };
            format!("{} {what}", Size(suspect.bytes))
        });
        let phrases: Vec<String> = phrases.collect();
        (!phrases.is_empty()).then(|| format!("Also, {}.", phrases.join(", and ")))
    }
}

fn said<S: Into<String>>(title: impl Into<String>, sentences: impl IntoIterator<Item = S>, bytes: u64) -> Finding {
    Finding {
        title: title.into(),
        sentences: sentences.into_iter().map(Into::into).collect(),
        bytes,
        ..Finding::default()
    }
}
