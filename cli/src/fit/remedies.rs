//! Tries what could turn a "no" into a "yes" with no change to the program: a setting, or a larger card.

use anyhow::Result;
use gpualloc_report::Category;
use gpualloc_report::findings::OutOfMemory;

use super::answer::{Answer, CardAnswer, CardVerdict, SmallestCard, TriedSetting};
use super::outcome::Outcome;
use super::question::Question;
use super::trial::Setup;
use super::tries::{Judged, Tries};
use super::verdict::Verdict;
use crate::protect::Protection;
use crate::simulate::Card;

pub fn add(answer: &mut Answer, question: &Question, protection: &Protection) -> Result<()> {
    for card in answer.cards.iter_mut().filter(|card| card.verdict == CardVerdict::No) {
        let Some(setting) = OutOfMemory::of(&card.best.outcome.report).and_then(|found| found.helpful_setting()) else {
            continue;
        };
        let setup = Setup { setting: Some(setting.clone()), ..Setup::new(question, card.shape.clone(), protection) };
        let verdict = verdict_of(&one_try(&setup, card.best.value)?);
        card.setting = Some(TriedSetting { setting, verdict, fits: verdict == CardVerdict::Yes });
    }
    let ran_out = |card: &&CardAnswer| {
        card.verdict == CardVerdict::No
            && (card.best.verdict == Verdict::Refused || OutOfMemory::of(&card.best.outcome.report).is_some())
    };
    if let Some(largest) = answer.cards.iter().filter(ran_out).max_by_key(|card| card.total_bytes) {
        answer.smallest_card = Some(smallest_card(largest, question, protection)?);
    }
    Ok(())
}

/// The largest card shows what the job needs. Those that have that much are then tried, from the smallest up.
fn smallest_card(failed: &CardAnswer, question: &Question, protection: &Protection) -> Result<SmallestCard> {
    let setup_on = |card: &Card| Setup::new(question, failed.shape.with_card(card.clone()), protection);
    let mut cards: Vec<&Card> = Card::named().iter().filter(|card| card.total_bytes > failed.total_bytes).collect();
    // What such a card offers depends on the program's use of the host, which is not simulated.
    cards.retain(|card| !card.shares_host_memory);
    cards.sort_by_key(|card| card.total_bytes);
    // For cards from Blackwell on, vLLM compiles kernels with a toolkit that this machine need not have.
    cards.retain(|card| {
        failed.best.outcome.engine.context.is_none() || card.capability.parse().is_ok_and(|it: f64| it < 10.0)
    });
    let Some(largest) = cards.pop() else { return Ok(SmallestCard::TooLarge) };
    let tried = one_try(&setup_on(largest), failed.best.value)?;
    let roomy = match (verdict_of(&tried), tried) {
        (CardVerdict::Yes, Some(tried)) => tried,
        (CardVerdict::No, _) => return Ok(SmallestCard::TooLarge),
        _ => return Ok(SmallestCard::Unsure(setup_on(largest).shape.name())),
    };
    let needed_bytes =
        roomy.peak.needed_bytes.saturating_sub(largest.context_bytes + spare_cache_bytes(&roomy.outcome));
    for setup in cards.into_iter().map(setup_on).filter(|setup| setup.room_bytes() >= needed_bytes) {
        if verdict_of(&one_try(&setup, failed.best.value)?) == CardVerdict::Yes {
            return Ok(SmallestCard::Found(setup.shape.name()));
        }
    }
    Ok(SmallestCard::Found(setup_on(largest).shape.name()))
}

/// What a server's cache has beyond one request of the longest context.
fn spare_cache_bytes(Outcome { report, engine, .. }: &Outcome) -> u64 {
    let categories = report.usages().into_iter().flat_map(|joined| &joined.usage.categories);
    let bytes = categories.filter(|one| one.name == Category::KvCache).map(|one| one.at_peak_bytes).max().unwrap_or(0);
    let needed_part = engine.context.zip(engine.kv_cache_tokens).map_or(1.0, |(one, all)| one as f64 / all as f64);
    (bytes as f64 * (1.0 - needed_part)) as u64
}

/// None if it gave no answer.
fn one_try(setup: &Setup, value: u64) -> Result<Option<Judged>> {
    Ok(Tries::single(setup.clone()).run(value, setup.question.length())?.ok())
}

fn verdict_of(tried: &Option<Judged>) -> CardVerdict {
    tried.as_ref().map_or(CardVerdict::Unsure, CardVerdict::of)
}
