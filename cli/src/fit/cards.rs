//! Searches several cards at once, where they do not get in each other's way.

use std::collections::VecDeque;
use std::thread;

use anyhow::Result;
use rustix::process::{self, Signal};
use serde::{Deserialize, Serialize};

use super::answer::CardAnswer;
use super::forked::Forked;
use super::no_answer::NoAnswer;
use super::outcome::Ending;
use super::question::Question;
use super::trial::Setup;
use super::tries::{Tries, Try};
use super::values::{self, Decision};
use super::verdict::{self, Verdict};
use crate::protect::Protection;

/// Each holds a whole program in the host's memory.
const MOST_AT_ONCE: usize = 4;
/// Each card has a layer of its own, so a program that fetches or writes this much would do so once for each.
const MOST_WRITTEN_BYTES: u64 = 1 << 30;

#[derive(Serialize, Deserialize)]
struct Searched {
    tries: Vec<Try>,
    decision: Result<Decision, NoAnswer>,
}

impl Searched {
    fn on(setup: Setup) -> Result<Self> {
        let mut tries = Tries::several(setup);
        Ok(Self { decision: values::decide(&mut tries)?, tries: tries.done })
    }

    /// Whether it may be due to the other cards' programs, which take the host's memory and perhaps a port.
    fn may_be_disturbed(&self) -> bool {
        let has_failed = match &self.decision {
            Ok(Decision { best, .. }) if !best.verdict.fits() => false,
            Ok(Decision { best, .. }) => {
                matches!(best.outcome.ending, Ending::ForTheHost(_)) || verdict::has_failed(&best.outcome)
            }
            Err(no_answer) => !no_answer.has_timed_out,
        };
        has_failed || self.tries.iter().any(|tried| tried.verdict == Verdict::TooLargeForHost)
    }
}

/// The answer for every card, or for those that came before a try which gave none.
pub fn search(question: &Question, protection: &Protection) -> Result<(Vec<CardAnswer>, Option<NoAnswer>)> {
    let setups: Vec<Setup> =
        question.cards.iter().map(|shape| Setup::new(question, shape.clone(), protection)).collect();
    // One more than the cores keeps them busy, and lets three cards end together on two.
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let may_overlap = cores > 1 && protection.has_own_layer() && question.cards.iter().all(|shape| shape.count() == 1);
    let mut at_once = if may_overlap { MOST_AT_ONCE.min(cores + 1) } else { 1 };
    let mut answers = Vec::new();
    while answers.len() < setups.len() {
        let group = &setups[answers.len()..setups.len().min(answers.len() + at_once)];
        let found = if let [only] = group { vec![Searched::on(only.clone())?] } else { side_by_side(group)? };
        if found.len() < group.len() {
            at_once = 1;
        }
        for (setup, Searched { tries, decision }) in group.iter().zip(found) {
            match decision {
                Ok(decision) => answers.push(CardAnswer::new(setup, &tries, decision)),
                Err(no_answer) => return Ok((answers, Some(no_answer))),
            }
        }
    }
    Ok((answers, None))
}

/// For as many of the first as could be searched undisturbed.
fn side_by_side(group: &[Setup]) -> Result<Vec<Searched>> {
    let Setup { question, protection: first, .. } = group[0];
    let prepare = |_| Protection::prepare(question.protection, question.command.words());
    let others: Vec<Protection> = group[1..].iter().map(prepare).collect::<Result<_>>()?;
    let free_bytes = first.free_bytes();
    let start = |(setup, protection): (&Setup, &Protection)| {
        Forked::start(|channel| {
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
            channel.send(&Ok::<_, ()>(Searched::on(Setup { protection, is_alone: false, ..setup.clone() })?))
        })
    };
    let mut running: VecDeque<Forked> =
        group.iter().zip([first].into_iter().chain(&others)).map(start).collect::<Result<_>>()?;
    let mut found = Vec::new();
    while let Some(mut next) = running.pop_front() {
        let searched: Searched = next.answer(|| {
            if free_bytes.saturating_sub(first.free_bytes()) > MOST_WRITTEN_BYTES {
                running.clear();
            }
        })?;
        if searched.may_be_disturbed() {
            break;
        }
        if searched.decision.is_err() {
            running.clear();
        }
        found.push(searched);
    }
    Ok(found)
}
