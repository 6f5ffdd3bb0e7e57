//! `gpualloc fit`: runs a command on simulated cards, to learn whether it fits and with what largest value.

mod answer;
mod hang;
mod interrupt;
mod no_answer;
mod progress;
mod range;
mod render;
mod search;
mod template;
mod trial;
mod verdict;
mod watch;

use std::time::Duration;

use anyhow::Result;

pub use self::answer::{Answer, CardAnswer};
pub use self::no_answer::NoAnswer;
use self::progress::Progress;
pub use self::range::Range;
pub use self::render::{answer as render, cards as render_cards};
use self::search::{Sample, Search};
pub use self::template::Template;
use self::trial::Trial;
use self::verdict::Verdict;
use crate::protect::{Protection, Scratch};
use crate::simulate::{Shape, World};

pub struct Question {
    pub command: Template,
    pub cards: Vec<Shape>,
    pub range: Range,
    pub steps: u64,
    pub timeout: Duration,
    pub world: World,
    pub protect: bool,
}

/// The answer for every card, or for those that came before a try which gave none.
pub fn answer(question: &Question) -> Result<(Answer, Option<NoAnswer>)> {
    // It is dropped last, and only then lets a signal end this process.
    let _interrupt = interrupt::Deferred::start()?;
    let way_out = "with --no-protect the program runs all the same, and may overwrite them with meaningless data";
    let protection = question.protect.then(|| Protection::prepare(question.command.words(), way_out)).transpose()?;
    let own_scratch;
    let scratch = match &protection {
        Some(protection) => protection.scratch(),
        None => {
            own_scratch = Scratch::create()?;
            &own_scratch
        }
    };

    let mut answer = Answer::new(question);
    let mut samples = Vec::new();
    for shape in &question.cards {
        match try_card(question, shape, protection.as_ref(), scratch, &mut samples)? {
            Ok(card) => answer.cards.push(card),
            Err(no_answer) => return Ok((answer, Some(no_answer))),
        }
    }
    Ok((answer, None))
}

/// `samples` carries what was learnt on one card to the next.
fn try_card(
    question: &Question,
    shape: &Shape,
    protection: Option<&Protection>,
    scratch: &Scratch,
    samples: &mut Vec<Sample>,
) -> Result<Result<CardAnswer, NoAnswer>> {
    let mut card = CardAnswer::new(shape);
    let room_bytes = shape.card.total_bytes - shape.card.context_bytes;
    let has_value = question.command.has_value();
    let mut search = Search::new(if has_value { question.range } else { Range::ONE }, room_bytes, samples.clone());
    while let Some(next) = search.next() {
        let value = has_value.then_some(next);
        let progress = Progress::new(&card.card, value, question.steps);
        let trial = Trial { question, shape, words: question.command.with(next), protection, scratch, progress };
        let outcome = trial.run()?;
        let verdict = match Verdict::of(&outcome, question.steps, card.has_taken_steps()) {
            Ok(verdict) => verdict,
            Err(reason) => return Ok(Err(NoAnswer::new(reason, &trial, outcome))),
        };
        if verdict.fits() {
            let sample = verdict::sample(next, &outcome.report, &shape.card);
            search.record_fit(next, sample);
            samples.extend(sample);
        } else {
            search.record_miss(next, verdict::shortfall_bytes(&outcome.report).unwrap_or(0));
        }
        let peak_bytes = verdict::peak_bytes(&outcome.report, &shape.card);
        trial.progress.finish(verdict, peak_bytes, outcome.report.duration_s);
        card.record(value, verdict, peak_bytes, outcome);
    }
    card.conclude(search.open_end().filter(|_| has_value));
    Ok(Ok(card))
}
