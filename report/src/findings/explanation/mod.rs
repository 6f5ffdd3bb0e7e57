//! Puts a failure's cause in words, with its evidence and what to do.

mod others;
mod pool;
mod size;
mod variables;

use super::finding::{Evidence, Finding, line_of};
use super::{OutOfMemory, growth, keepers, waste};
use crate::format::{Cause, Waste};
use crate::sites::{Holding, Label};
use crate::text::Size;
use crate::{verdicts, wording};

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
            Cause::Waste => self.waste(),
            Cause::LargeInput => self.large_input(),
            Cause::EarlierFailure => self.earlier_failure(),
            Cause::Fragmentation => self.fragmentation(),
            Cause::PrivatePools => self.private_pools(),
            Cause::OtherLibrary => self.other_library(),
            Cause::OwnJob => self.own_job(),
            Cause::Neighbour => self.neighbour(),
            Cause::Host => self.host(),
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

    fn growth(&self) -> Finding {
        let lines = growth::by_place(&self.failure.growth);
        let Some(first) = lines.first() else { return said("growth.", NO_REMEDY, 0) };
        let finding = growth::of_lines(&lines, &self.failure.growth);
        if let Some(finding) = growth::by_keeper(&self.failure.growth, &finding) {
            return Finding { title: format!("growth. {}", finding.title), ..finding };
        }
        Finding { title: format!("growth. Memory grew steadily: {}.", growth::describe(first)), ..finding }
    }

    fn waste(&self) -> Finding {
        let wasted: Vec<&Waste> = verdicts::wasted(self.failure).collect();
        let mut kinds = waste::by_kind(wasted.iter().copied()).into_iter();
        let Some(mut first) = kinds.next() else { return said("waste.", NO_REMEDY, 0) };
        let least_bytes = first.bytes / 4;
        first
            .sentences
            .extend(kinds.filter(|other| other.bytes >= least_bytes).map(|other| format!("Also, {}", other.text())));
        // The table of keepers follows, and has the same rows.
        Finding { title: format!("waste. {}", first.title), evidence: Vec::new(), ..first }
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
        let mut all = self.failure.keepers.iter().flatten();
        let exception = all.find(|keeper| keeper.path.as_ref().is_some_and(|path| path.contains("__traceback__")));
        let kept_by = exception.and_then(keepers::name).map(|name| format!("It is kept by {name}."));
        Finding { evidence, ..said(title, kept_by.into_iter().chain([remedy.to_owned()]), earlier.held_bytes) }
    }

    fn unknown(&self) -> Finding {
        let failure = self.failure;
        if let Some(line) = verdicts::undecided_rise(failure) {
            let title = format!("unknown. It may be growth or size: {}.", growth::describe_possible(line));
            let finding = growth::of_lines(&growth::by_place(&failure.possible_growth), &failure.possible_growth);
            let otherwise = "If the program needs all of it, it is too large for the card. If not:".to_owned();
            return Finding { title, sentences: [vec![otherwise], finding.sentences].concat(), ..finding };
        }
        let reason = match verdicts::suspects(&self.usages, self.joined, failure).first() {
            Some(_) if verdicts::is_in_first_step(failure) => {
                "The first step had not ended, so it may need much more than it had asked for by then."
            }
            _ if failure.device_free_bytes.is_some_and(|bytes| bytes > failure.requested_bytes) => {
                "The driver refused a request for which the card had room a moment later."
            }
            _ => "Much of the card was held by something that gpualloc could not see. `gpualloc devices` may show it.",
        };
        let cache = verdicts::suspects(&self.usages, self.joined, failure)
            .first()
            .filter(|first| first.cause == Cause::Fragmentation)
            .and_then(|_| self.helpful_setting())
            .map(|setting| format!("A run with {setting} would decide."));
        said(
            "unknown. The evidence does not decide.",
            [reason.to_owned()].into_iter().chain(cache),
            self.needed_bytes(),
        )
    }

    /// Those that were not blamed, and held at least a quarter as much as the first.
    fn other_suspects(&self, blamed: Cause) -> Option<String> {
        let suspects = verdicts::suspects(&self.usages, self.joined, self.failure);
        let least_bytes = suspects.first()?.bytes / 4;
        // The account of a size already says what was cached, and no cache is worth naming beside these causes.
        let has_no_cache = [Cause::Size, Cause::Waste, Cause::LargeInput].contains(&blamed);
        let is_told_apart = |cause| cause != blamed && !(has_no_cache && cause == Cause::Fragmentation);
        let others = suspects.iter().filter(|suspect| is_told_apart(suspect.cause) && suspect.bytes >= least_bytes);
        let phrases = others.map(|suspect| {
            let what = match suspect.cause {
                Cause::Growth => "had accumulated",
                Cause::Waste => "was held for nothing",
                Cause::EarlierFailure => "was left by an earlier failure",
                Cause::PrivatePools => "was kept in private pools",
                Cause::OtherLibrary => "was held by other libraries",
                Cause::OwnJob => "was held by this job's other processes",
                Cause::Neighbour => "was held by other people's processes",
                Cause::Host => "was used by the host",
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
