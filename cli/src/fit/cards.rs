//! Searches several cards at once, where they do not get in each other's way.

use std::collections::VecDeque;

use anyhow::Result;
use rustix::process::{self, Signal};
use serde::{Deserialize, Serialize};

use super::answer::CardAnswer;
use super::crowding;
use super::forked::Forked;
use super::no_answer::NoAnswer;
use super::question::Question;
use super::trial::Setup;
use super::tries::{Tries, Try};
use super::values::{self, Decision};
use crate::protect::Protection;

#[derive(Serialize, Deserialize)]
struct Searched {
    tries: Vec<Try>,
    decision: Result<Decision, NoAnswer>,
    may_be_disturbed: bool,
}

impl Searched {
    fn on(setup: Setup, second: Option<&Protection>) -> Result<Self> {
        let mut tries = Tries::several(setup, second);
        Ok(Self { decision: values::decide(&mut tries)?, may_be_disturbed: tries.may_be_disturbed, tries: tries.done })
    }
}

/// The answer for every card, or for those that came before a try which gave none.
pub fn search(question: &Question, protection: &Protection) -> Result<(Vec<CardAnswer>, Option<NoAnswer>)> {
    let setups: Vec<Setup> =
        question.cards.iter().map(|shape| Setup::new(question, shape.clone(), protection)).collect();
    let mut at_once = crowding::most_at_once(question, protection);
    let mut answers = Vec::new();
    while answers.len() < setups.len() {
        let group = &setups[answers.len()..setups.len().min(answers.len() + at_once)];
        let found = if let [only] = group {
            let second = (at_once > 1 && question.command.has_value()).then(|| question.protect()).transpose()?;
            vec![Searched::on(only.clone(), second.as_ref())?]
        } else {
            side_by_side(group)?
        };
        if found.len() < group.len() {
            at_once = 1;
        }
        for (setup, Searched { tries, decision, .. }) in group.iter().zip(found) {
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
    let others: Vec<Protection> = group[1..].iter().map(|_| question.protect()).collect::<Result<_>>()?;
    let (has_written_much, cores) = (crowding::watch_disk(first), Some(crowding::cores_for_each(group.len())));
    let start = |(setup, protection): (&Setup, &Protection)| {
        Forked::start(|channel| {
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
            channel.send(&Ok::<_, ()>(Searched::on(Setup { protection, cores, ..setup.clone() }, None)?))
        })
    };
    let mut running: VecDeque<Forked> =
        group.iter().zip([first].into_iter().chain(&others)).map(start).collect::<Result<_>>()?;
    let mut found = Vec::new();
    while let Some(mut next) = running.pop_front() {
        let searched: Searched = next.answer(|| {
            if has_written_much() {
                running.clear();
            }
        })?;
        if searched.may_be_disturbed {
            break;
        }
        if searched.decision.is_err() {
            running.clear();
        }
        found.push(searched);
    }
    Ok(found)
}
