//! `gpualloc fit`: runs a command on simulated cards, to learn whether it fits and with what largest value.

mod answer;
mod hang;
mod host;
mod interrupt;
mod margin;
mod no_answer;
mod outcome;
mod peaks;
mod progress;
mod question;
mod range;
mod remedies;
mod render;
mod search;
mod seen;
mod template;
mod trial;
mod tries;
mod values;
mod verdict;
mod watch;

use anyhow::Result;

pub use self::answer::{Answer, CardAnswer, CardVerdict};
pub use self::margin::Margin;
pub use self::no_answer::NoAnswer;
pub use self::question::Question;
pub use self::range::Range;
pub use self::render::{answer as render, cards as render_cards};
pub use self::template::Template;
use self::tries::Tries;
use crate::protect::Protection;

/// The answer for every card, or for those that came before a try which gave none.
pub fn answer(question: &Question) -> Result<(Answer, Option<NoAnswer>)> {
    // It is dropped last, and only then lets a signal end this process.
    let _interrupt = interrupt::Deferred::start()?;
    let protection = Protection::prepare(question.protection, question.command.words())?;

    let mut answer = Answer::new(question);
    let mut samples = Vec::new();
    for shape in &question.cards {
        let mut tries = Tries::new(question, shape.clone(), &protection);
        match values::decide(&mut tries, &mut samples)? {
            Ok(decision) => answer.cards.push(CardAnswer::new(&tries, decision)),
            Err(no_answer) => return Ok((answer, Some(no_answer))),
        }
    }
    remedies::add(&mut answer, question, &protection)?;
    Ok((answer, None))
}
