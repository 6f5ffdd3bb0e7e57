//! The answer and the list of cards, as text.

use gpualloc_report::render::summary;
use gpualloc_report::text::layout::{Cell, Layout, Tone};
use gpualloc_report::text::{Size, Style};
use gpualloc_report::wording;

use super::{Answer, CardAnswer, Question};
use crate::simulate::Card;

pub fn answer(question: &Question, answer: &Answer, style: Style) -> String {
    let Some((best_card, best, report)) = answer.best() else { return String::new() };
    let mut layout = Layout::new(style);
    let world = question.world.ranks.map_or_else(String::new, |ranks| format!(", as rank 0 of {ranks}"));
    let command = wording::short_command(&answer.command);
    layout.say(0, Tone::Strong, format_args!("gpualloc fit: {command} (simulated GPUs{world})"));
    layout.gap();
    let has_value = question.command.has_value();
    let titles = [if has_value { "largest {}" } else { "" }, "peak", "of", "room left"];
    let header = [Cell::text("card"), Cell::text("fits")].into_iter().chain(titles.map(Cell::figure));
    let mut rows = vec![header.map(|cell| cell.toned(Tone::Faint)).collect()];
    rows.extend(answer.cards.iter().map(row));
    layout.table(2, &rows);

    layout.gap();
    if answer.was_ended_early() {
        let steps = wording::count(question.steps as usize, "step");
        let unseen = "Anything later, such as an evaluation, was not seen.";
        layout.say(0, Tone::Faint, format_args!("Tries were ended once they had taken {steps}. {unseen}"));
    }
    let main_layer = report.usages_by_need().first().and_then(|fullest| fullest.usage.main_layer());
    if let Some((layer, counter)) = main_layer.filter(|_| best.fits)
        && let Some(limit_bytes) = counter.limit_bytes
    {
        let sentence = "takes memory before it needs it, and cannot use the room left on the card.";
        let (left, limit) = (Size(limit_bytes.saturating_sub(counter.peak_bytes)), Size(limit_bytes));
        let (owner, card) = (layer.owner(), &best_card.card);
        layout.say(0, Tone::Faint, format_args!("{owner} {sentence} On {card} it had {left} left of its own {limit}."));
    }
    remarks(&mut layout, answer, "warning", |card| card.warnings.iter().map(|remark| &*remark.message).collect());
    remarks(&mut layout, answer, "doubt", |card| card.doubts.iter().map(|doubt| &*doubt.message).collect());

    layout.gap();
    let value = best.value.map_or_else(String::new, |value| format!(", with {{}} = {value}"));
    layout.say(0, Tone::Strong, format_args!("On {}{value}:", best_card.card));
    layout.gap();
    layout.finish() + &summary::render_peak(report, style, !best.fits)
}

fn row(card: &CardAnswer) -> Vec<Cell> {
    let name = Cell::text(&card.card).toned(Tone::Strong);
    if !card.fits {
        let none = Cell::figure("");
        return vec![name, Cell::text("no").toned(Tone::Alarm), none.clone(), none, Cell::size(card.total_bytes)];
    }
    let more = if card.is_open_ended { " or more" } else { "" };
    vec![
        name,
        Cell::text("yes").toned(Tone::Good),
        Cell::figure(card.largest.map_or_else(String::new, |value| format!("{value}{more}"))).toned(Tone::Strong),
        Cell::size(card.peak_bytes),
        Cell::size(card.total_bytes),
        Cell::size(card.total_bytes.saturating_sub(card.peak_bytes)),
        Cell::bar(card.peak_bytes, card.total_bytes),
    ]
}

/// Each once, with its cards unless it holds for all.
fn remarks(layout: &mut Layout, answer: &Answer, kind: &str, of: fn(&CardAnswer) -> Vec<&str>) {
    let mut said = Vec::new();
    for message in answer.cards.iter().flat_map(of) {
        if !said.contains(&message) {
            let cards: Vec<&str> =
                answer.cards.iter().filter(|card| of(card).contains(&message)).map(|card| &*card.card).collect();
            let place = if cards.len() < answer.cards.len() { format!(" on {}", cards.join(", ")) } else { "".into() };
            layout.say(0, Tone::Caution, format_args!("{kind}{place}: {message}"));
            said.push(message);
        }
    }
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
