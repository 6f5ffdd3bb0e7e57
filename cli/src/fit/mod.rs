//! `gpualloc fit`: runs a command on simulated cards, to learn whether it fits and with what largest value.

mod answer;
mod cards;
mod crowding;
mod engine;
mod forked;
mod hang;
mod host;
mod interrupt;
mod margin;
mod no_answer;
mod outcome;
mod peaks;
mod program;
mod progress;
mod question;
mod range;
mod remedies;
mod render;
mod search;
mod seen;
mod shared_start;
mod template;
mod trend;
mod trial;
mod tries;
mod values;
mod verdict;
mod watch;
mod watcher;

use anyhow::Result;

pub use self::answer::{Answer, CardAnswer, CardVerdict};
pub use self::margin::Margin;
pub use self::no_answer::NoAnswer;
pub use self::question::Question;
pub use self::range::Range;
pub use self::render::{answer as render, cards as render_cards};
pub use self::template::Template;

/// The answer for every card, or for those that came before a try which gave none.
pub fn answer(question: &Question) -> Result<(Answer, Option<NoAnswer>)> {
    // It is dropped last, and only then lets a signal end this process.
    let _interrupt = interrupt::Deferred::start()?;
    let protection = question.protect()?;

    let (cards, no_answer) = cards::search(question, &protection)?;
    let mut answer = Answer::new(question, cards);
    if no_answer.is_none() {
        remedies::add(&mut answer, question, &protection)?;
    }
    Ok((answer, no_answer))
}
