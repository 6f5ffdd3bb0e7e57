//! Tries what could turn a "no" into a "yes" with no change to the program: a setting, or a larger card.

use anyhow::Result;
use gpualloc_report::findings::OutOfMemory;

use super::answer::{Answer, CardAnswer, CardVerdict, TriedSetting};
use super::question::Question;
use super::tries::{Judged, Tries};
use super::verdict;
use crate::protect::Protection;
use crate::simulate::Card;

pub fn add(answer: &mut Answer, question: &Question, protection: &Protection) -> Result<()> {
    for card in answer.cards.iter_mut().filter(|card| card.verdict == CardVerdict::No) {
        let Some(setting) = OutOfMemory::of(&card.best.outcome.report).and_then(|found| found.helpful_setting()) else {
            continue;
        };
        let mut tries = Tries::new(question, card.shape.clone(), protection);
        tries.setting = Some(setting.clone());
        card.setting = Some(TriedSetting { setting, fits: fitting(&mut tries, card.best.value)?.is_some() });
    }
    let ran_out =
        |card: &&CardAnswer| card.verdict == CardVerdict::No && OutOfMemory::of(&card.best.outcome.report).is_some();
    if let Some(largest) = answer.cards.iter().filter(ran_out).max_by_key(|card| card.total_bytes) {
        answer.smallest_card = Some(smallest_card(largest, question, protection)?);
    }
    Ok(())
}

/// The largest card shows what the job needs. Those that have that much are then tried, from the smallest up.
fn smallest_card(failed: &CardAnswer, question: &Question, protection: &Protection) -> Result<Option<String>> {
    let tries_on = |card: &Card| Tries::new(question, failed.shape.with_card(card.clone()), protection);
    let mut cards: Vec<&Card> = Card::named().iter().filter(|card| card.total_bytes > failed.total_bytes).collect();
    cards.sort_by_key(|card| card.total_bytes);
    let Some(largest) = cards.pop() else { return Ok(None) };
    let Some(roomy) = fitting(&mut tries_on(largest), failed.best.value)? else { return Ok(None) };
    let needed_bytes = roomy.peak.needed_bytes.saturating_sub(largest.context_bytes);
    for mut tries in cards.into_iter().map(tries_on).filter(|tries| tries.room_bytes() >= needed_bytes) {
        if fitting(&mut tries, failed.best.value)?.is_some() {
            return Ok(Some(tries.shape.name()));
        }
    }
    Ok(Some(tries_on(largest).shape.name()))
}

/// The try, if it would get a "yes".
fn fitting(tries: &mut Tries, value: u64) -> Result<Option<Judged>> {
    let tried = tries.run(value, tries.question.length())?.ok();
    Ok(tried.filter(|tried| tried.verdict.fits() && verdict::unseen(&tried.outcome, tried.length).is_empty()))
}
