//! The answer and the list of cards, as text.

use gpualloc_report::render::summary;
use gpualloc_report::text::layout::{Cell, Layout, Tone};
use gpualloc_report::text::{Size, Style};
use gpualloc_report::{Report, wording};

use super::answer::{SmallestCard, TriedSetting};
use super::outcome::Ending;
use super::question::Length;
use super::verdict::{self, Remark, Verdict};
use super::{Answer, CardAnswer, CardVerdict, Margin, Question};
use crate::simulate::Card;

pub fn answer(question: &Question, answer: &Answer, style: Style) -> String {
    let Some(best_card) = answer.best() else { return String::new() };
    let (report, fits) = (&best_card.best.outcome.report, best_card.best.verdict.fits());
    let mut layout = Layout::new(style);
    let world = question.world.ranks.map_or_else(String::new, |ranks| format!(", as rank 0 of {ranks}"));
    let command = wording::short_command(&answer.command);
    layout.say(0, Tone::Strong, format_args!("gpualloc fit: {command} (simulated GPUs{world})"));
    layout.gap();
    let has_value = question.command.has_value();
    let is_server = answer.cards.iter().any(|card| card.kv_cache_tokens.is_some());
    let value_title = if answer.cards.iter().any(|card| card.smallest.is_some()) { "{}" } else { "largest {}" };
    let titles = [
        if has_value { value_title } else { "" },
        if is_server { "cache tokens" } else { "" },
        "peak",
        "of",
        "room left",
    ];
    let header = [Cell::text("card"), Cell::text("fits")].into_iter().chain(titles.map(Cell::figure));
    let mut rows = vec![header.map(|cell| cell.toned(Tone::Faint)).collect()];
    rows.extend(answer.cards.iter().map(row));
    layout.table(2, &rows);

    layout.gap();
    let fitted = |card: &CardAnswer| card.best.verdict.fits();
    remarks(&mut layout, answer, "seen", Tone::Faint, |card| Vec::from_iter(fitted(card).then(|| what_was_seen(card))));
    if answer
        .cards
        .iter()
        .any(|card| fitted(card) && card.best.outcome.engine.context.is_some() && card.margin_bytes == 0)
    {
        layout.say(
            0,
            Tone::Faint,
            "The server fills its own share of a card. What it leaves is its margin, in place of --margin.",
        );
    } else if answer.cards.iter().any(fitted) {
        let margin = match question.margin {
            Margin::Bytes(bytes) => Size(bytes).to_string(),
            Margin::Percent(percent) => format!("{percent}% of each card"),
        };
        let room = format!("The peak is what was in use at once. Of the room left, {margin} stayed free (--margin)");
        layout.say(0, Tone::Faint, format_args!("{room}, and the framework's cache had the rest to work in."));
    }
    if let Some(sentence) = pool_remark(report, &best_card.card).filter(|_| fits) {
        layout.say(0, Tone::Faint, sentence);
    }
    let messages = |all: &[Remark]| all.iter().map(|remark| remark.message.clone()).collect();
    remarks(&mut layout, answer, "unsure", Tone::Caution, |card| messages(&card.unsure));
    // The best card's failure follows in full, where it has one.
    let is_refused = best_card.best.verdict == Verdict::Refused;
    let causes = |card: &CardAnswer| {
        card.cause
            .iter()
            .filter(|_| card.card != best_card.card || is_refused)
            .map(|cause| cause.message.clone())
            .collect()
    };
    remarks(&mut layout, answer, "no", Tone::Plain, causes);
    remarks(&mut layout, answer, "setting", Tone::Plain, |card| {
        let result = |tried: &TriedSetting| {
            let said = match tried.verdict {
                CardVerdict::Yes => "fits",
                CardVerdict::No => "still does not fit",
                CardVerdict::Unsure => "may fit; set that and ask again",
            };
            format!("with {} it {said}", tried.setting)
        };
        card.setting.iter().map(result).collect()
    });
    match &answer.smallest_card {
        Some(SmallestCard::Found(card)) => {
            layout.say(0, Tone::Plain, format_args!("The smallest named card on which it fits is {card}."))
        }
        Some(SmallestCard::Unsure(card)) => layout.say(
            0,
            Tone::Plain,
            format_args!("It is unsure whether a larger card would do; --on {card} says why."),
        ),
        Some(SmallestCard::TooLarge) => layout.say(0, Tone::Plain, "No named card was found on which it fits."),
        None => {}
    }
    remarks(&mut layout, answer, "warning", Tone::Caution, |card| messages(&card.warnings));
    remarks(&mut layout, answer, "doubt", Tone::Caution, |card| {
        card.doubts.iter().map(|doubt| doubt.message.clone()).collect()
    });

    layout.gap();
    let value = if has_value { format!(", with {{}} = {}", best_card.best.value) } else { String::new() };
    layout.say(0, Tone::Strong, format_args!("On {}{value}:", best_card.card));
    layout.gap();
    layout.finish() + &summary::render_peak(report, style, !fits)
}

/// The table's peak and room say little about a framework that preallocates.
fn pool_remark(report: &Report, card: &str) -> Option<String> {
    let fullest = *report.usages_by_need().first()?;
    let (layer, counter) = fullest.usage.main_layer().filter(|(_, counter)| counter.limit_bytes.is_some())?;
    let room = match fullest.limit_below_card_bytes(layer) {
        Some(limit_bytes) => format!(
            "cannot use the room left on the card. On {card} it had {} left of its own {}",
            Size(limit_bytes.saturating_sub(counter.peak_bytes)),
            Size(limit_bytes)
        ),
        None => format!("its pool can grow into the room left. On {card} it used {}", Size(counter.peak_bytes)),
    };
    Some(format!("{} takes memory before it needs it, and {room}.", layer.owner()))
}

fn row(card: &CardAnswer) -> Vec<Cell> {
    let name = Cell::text(&card.card).toned(Tone::Strong);
    let verdict = match card.verdict {
        CardVerdict::Yes => Cell::text("yes").toned(Tone::Good),
        CardVerdict::No => Cell::text("no").toned(Tone::Alarm),
        CardVerdict::Unsure => Cell::text("unsure").toned(Tone::Caution),
    };
    if !card.best.verdict.fits() {
        let none = Cell::figure("");
        return vec![name, verdict, none.clone(), none.clone(), none, Cell::size(card.total_bytes)];
    }
    let more = if card.is_open_ended || card.smallest.is_some() { " or more" } else { "" };
    vec![
        name,
        verdict,
        Cell::figure(card.largest.or(card.smallest).map_or_else(String::new, |value| format!("{value}{more}")))
            .toned(Tone::Strong),
        Cell::figure(card.kv_cache_tokens.map(grouped).unwrap_or_default()).toned(Tone::Strong),
        Cell::size(card.peak_bytes),
        Cell::size(card.total_bytes),
        Cell::size(card.total_bytes.saturating_sub(card.peak_bytes)),
        Cell::bar(card.peak_bytes, card.total_bytes),
    ]
}

/// Such as `476,016`.
fn grouped(number: u64) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", grouped(number / 1000), number % 1000) }
}

/// Each once, with its cards unless it holds for all.
fn remarks(layout: &mut Layout, answer: &Answer, kind: &str, tone: Tone, of: impl Fn(&CardAnswer) -> Vec<String>) {
    let mut said = Vec::new();
    for message in answer.cards.iter().flat_map(&of) {
        if !said.contains(&message) {
            let cards: Vec<&str> =
                answer.cards.iter().filter(|card| of(card).contains(&message)).map(|card| &*card.card).collect();
            let place = if cards.len() < answer.cards.len() { format!(" on {}", cards.join(", ")) } else { "".into() };
            layout.say(0, tone, format_args!("{kind}{place}: {message}"));
            said.push(message);
        }
    }
}

fn what_was_seen(card: &CardAnswer) -> String {
    let (outcome, steps) = (&card.best.outcome, wording::count(card.seen.steps as usize, "step"));
    if outcome.ending == Ending::OnEnginesWord {
        return "the server's start, until it was ready for requests".into();
    }
    if verdict::is_complete(outcome) {
        return if card.seen.steps == 0 {
            "the whole program, which took no step".into()
        } else {
            format!("the whole job, of {steps}")
        };
    }
    if let Length::Asked(asked) = card.best.length {
        return format!(
            "the first {}, and nothing later, such as an evaluation",
            wording::count(asked as usize, "step")
        );
    }
    let evaluations = outcome.seen.most(|one| one.evaluations) as usize;
    let batches = if outcome.seen.evidence.values().any(|one| one.assumed_equal) {
        "batches of one shape (the rest were taken to have it too)"
    } else {
        "the largest batches of an epoch"
    };
    let parts = [
        Some(if outcome.seen.most(|one| one.skipped_batches) > 0 {
            format!("a shortened job of {steps}")
        } else {
            steps
        }),
        (outcome.seen.most(|one| one.epochs) > 0).then(|| batches.to_owned()),
        (evaluations > 0).then(|| wording::count(evaluations, "evaluation")),
        Some(
            if outcome.ending == Ending::ByItself && outcome.report.succeeded() {
                "and its end"
            } else {
                "but not its end"
            }
            .to_owned(),
        ),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(", ")
}

pub fn cards(style: Style) -> String {
    let mut layout = Layout::new(style);
    let titles = ["memory", "context", "capability", "SMs"].map(Cell::figure);
    let header = [Cell::text("card"), Cell::text("name")].into_iter().chain(titles);
    let mut rows = vec![header.map(|cell| cell.toned(Tone::Faint)).collect()];
    rows.extend(Card::named().iter().map(|card| {
        let mark = if card.estimated.iter().any(|figure| figure == "context") { "~" } else { "" };
        vec![
            Cell::text(&card.id).toned(Tone::Strong),
            Cell::text(&card.name),
            Cell::size(card.total_bytes),
            Cell::figure(format_args!("{mark}{}", Size(card.context_bytes))),
            Cell::figure(&card.capability),
            Cell::figure(card.multiprocessors),
        ]
    }));
    layout.table(0, &rows);
    layout.gap();
    layout.say(0, Tone::Faint, "Memory is what CUDA offers, and ~ marks an estimate. A size such as 24GiB works too.");
    layout.finish()
}
