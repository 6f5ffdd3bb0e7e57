//! Lays out the screen: a title, the cards, the processes or one of them in full, and the help line.

use anstyle::AnsiColor;
use gpualloc_report::sorting::Sort;
use gpualloc_report::text::printable;
use gpualloc_report::wording::count;

use super::line::{Line, Span};
use super::state::State;
use super::styles::{FAINT, Palette, STRONG};
use super::{cards, job, processes};

/// What the cards leave to the processes, where the screen is high enough.
const PROCESS_LINES: usize = 9;

/// One line for each row of the screen.
pub fn lines(state: &mut State, width: usize, height: usize, palette: Palette) -> Vec<Line> {
    let mut lines = vec![title(state, palette), Line::new()];
    let room = height.saturating_sub(lines.len() + 1);
    if let Some(opened) = &mut state.opened {
        let mut job = job::lines(&state.survey, opened, width);
        opened.scroll = opened.scroll.min(job.len().saturating_sub(room));
        lines.extend(job.drain(opened.scroll..));
    } else {
        lines.extend(cards::lines(state, width, room.saturating_sub(PROCESS_LINES).max(room / 2), palette));
        lines.push(Line::new());
        lines.extend(processes::lines(state, width, height.saturating_sub(lines.len() + 1), palette));
    }
    lines.resize(height, Line::new());
    if let Some(last) = lines.last_mut() {
        *last = help(state, palette);
    }
    lines
}

fn title(state: &State, palette: Palette) -> Line {
    let survey = &state.survey;
    let mut spans = vec![Span::styled("gpualloc top", STRONG)];
    if survey.simulated {
        spans.push(Span::styled("  simulated", palette.tint(AnsiColor::Yellow)));
    }
    let mut pids: Vec<_> = state.rows.iter().map(|row| row.pid).collect();
    pids.order();
    pids.dedup();
    spans.push(Span::plain(format!("  {}, {}", count(survey.devices.len(), "GPU"), count(pids.len(), "process"))));
    let waiting = survey.waiting.filter(|&waiting| waiting > 0);
    spans.extend(waiting.map(|waiting| Span::plain(format!(", {waiting} waiting"))));
    spans
}

fn help(state: &State, palette: Palette) -> Line {
    if let Some(notice) = state.hint.or(state.trouble.as_deref()) {
        return vec![Span::styled(printable(notice), palette.tint(AnsiColor::Yellow))];
    }
    let sort = format!("sort: {}{}", state.order.name(), if state.reversed { ", reversed" } else { "" });
    let keys: &[_] = match state.opened {
        Some(_) => &[("q", "quit"), ("↑↓", "scroll"), ("Esc", "back")],
        None => &[("q", "quit"), ("↑↓", "select"), ("Enter", "open"), ("r", "reverse"), ("s", &sort)],
    };
    keys.iter()
        .flat_map(|&(key, what)| [Span::styled(key, STRONG), Span::styled(format!(" {what}   "), FAINT)])
        .collect()
}

#[cfg(test)]
mod tests {
    use super::super::line::paint;
    use super::*;
    use crate::machine::survey::{Device, Occupant, Survey};

    fn machine(cards: usize) -> State {
        let device = |index: usize| Device {
            label: index.to_string(),
            name: Some("训练 GPU".repeat(index)),
            error: (index == 3).then(|| "lost".to_owned()),
            total_bytes: Some(index as u64 * (40 << 30)),
            used_bytes: (index != 2).then_some(u64::MAX >> (index * 4 % 64)),
            claimed_bytes: Some(u64::MAX),
            processes: vec![Occupant { pid: u32::MAX, ..Occupant::default() }],
            ..Device::default()
        };
        State::new(Survey { devices: (0..cards).map(device).collect(), ..Survey::default() })
    }

    #[test]
    fn any_machine_can_be_drawn_on_any_screen_and_keeps_the_help_line() {
        for cards in [0, 1, 5, 16, 64] {
            let mut state = machine(cards);
            for (width, height) in [0, 1, 6, 39, 76, 80, 200].into_iter().flat_map(|w| [0, 1, 3, 24].map(|h| (w, h))) {
                let lines = lines(&mut state, width, height, Palette { colour: true });
                assert_eq!(lines.len(), height);
                assert!(width < 6 || height == 0 || paint(&lines[height - 1], width).contains(" quit"));
            }
        }
    }

    #[test]
    fn the_list_scrolls_no_further_than_it_must_to_show_the_selected_process() {
        let mut state = machine(64);
        // At 80 by 24 the list starts on row 16, and has room for 7 processes.
        for (selected, first_shown) in [(6, 0), (7, 1), (63, 57), (60, 57), (20, 20), (0, 0)] {
            state.selected = selected;
            let lines = lines(&mut state, 80, 24, Palette { colour: false });
            let row = paint(&lines[16 + selected - first_shown], 80);
            assert!(row.starts_with(&format!("\x1b[7m{selected:>3} ")), "{row:?} is not row {selected}, reversed");
        }
    }
}
