//! Lays out the screen: a title, the cards, the processes or one of them in full, and the help line.

use gpualloc_report::text::printable;
use gpualloc_report::wording::count;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Color;
use ratatui::text::{Line, Span, Text};
use ratatui::widgets::{self, Table};

use super::rows::Row;
use super::state::State;
use super::styles::{CHOSEN, FAINT, Palette, STRONG};
use super::{cards, job};
use crate::machine::survey::table::{UNKNOWN, size};

/// What the cards leave to the processes, where the screen is high enough.
const PROCESS_LINES: u16 = 9;

pub fn draw(frame: &mut Frame, state: &mut State, palette: Palette) {
    let [title_area, body, help_area] =
        Layout::vertical([Constraint::Length(1), Constraint::Fill(1), Constraint::Length(1)]).areas(frame.area());
    frame.render_widget(title(state, palette), title_area);
    frame.render_widget(help(state, palette), help_area);
    let [_, body] = Layout::vertical([Constraint::Length(1), Constraint::Fill(1)]).areas(body);

    if let Some(opened) = &mut state.opened {
        let mut lines = job::lines(&state.survey, opened, body.width.into());
        opened.scroll = opened.scroll.min(lines.len().saturating_sub(body.height.into()));
        frame.render_widget(Text::from(lines.split_off(opened.scroll)), body);
        return;
    }
    let height = body.height.saturating_sub(PROCESS_LINES).max(body.height / 2);
    let taken = cards::draw(frame, Rect { height, ..body }, state, palette);
    let [_, rest] = Layout::vertical([Constraint::Length(taken + 1), Constraint::Fill(1)]).areas(body);
    processes(frame, rest, state, palette);
}

fn title(state: &State, palette: Palette) -> Line<'static> {
    let survey = &state.survey;
    let mut spans = vec![Span::styled("gpualloc top", STRONG)];
    if survey.simulated {
        spans.push(Span::styled("  simulated", palette.tint(Color::Yellow)));
    }
    let mut pids: Vec<_> = state.rows.iter().map(|row| row.pid).collect();
    pids.sort();
    pids.dedup();
    spans.push(format!("  {}, {}", count(survey.devices.len(), "GPU"), count(pids.len(), "process")).into());
    spans.extend(survey.waiting.filter(|&waiting| waiting > 0).map(|waiting| format!(", {waiting} waiting").into()));
    spans.into()
}

fn help(state: &State, palette: Palette) -> Line<'static> {
    if let Some(notice) = state.hint.or(state.trouble.as_deref()) {
        return Line::styled(printable(notice).into_owned(), palette.tint(Color::Yellow));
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

fn processes(frame: &mut Frame, area: Rect, state: &mut State, palette: Palette) {
    if state.rows.is_empty() {
        frame.render_widget(Line::styled("No process is using a GPU.", FAINT), area);
        return;
    }
    let right = |text: String| Line::from(text).right_aligned();
    let left = |text: &str| Line::from(printable(text).into_owned());
    let cells = |row: &Row| {
        let inside = row.inside.as_ref();
        let tracked = |text: Option<String>| match text {
            Some(text) => right(text).style(palette.tint(Color::Cyan)),
            None => right("-".to_owned()).style(FAINT),
        };
        widgets::Row::new([
            right(state.survey.devices[row.device].label.clone()),
            right(row.pid.to_string()),
            left(row.user.as_deref().unwrap_or(UNKNOWN)),
            right(size(row.used_bytes)),
            tracked(inside.map(|inside| size(Some(inside.in_use_bytes)))),
            tracked(inside.map(|inside| size(Some(inside.taken_bytes)))),
            tracked(inside.map(|inside| inside.last_alloc())),
            left(&row.command),
        ])
    };
    let titles = ["GPU", "PID", "User", "Memory", "In use", "Taken", "Last alloc", "Command"];
    let header = titles.map(|text| if ["User", "Command"].contains(&text) { left(text) } else { right(text.into()) });
    let widest = |width: fn(&Row) -> usize| state.rows.iter().map(width).max().unwrap_or(0) as u16;
    let pid_width = widest(|row| row.pid.to_string().len()).max(3) + 1;
    let user_width = widest(|row| row.user.as_ref().map_or(0, String::len)).clamp(4, (area.width / 10).max(8));
    let widths = [3, pid_width, user_width, 9, 9, 9, 11].map(Constraint::Length).into_iter();
    let table = Table::new(state.rows.iter().map(cells), widths.chain([Constraint::Fill(1)]))
        .header(widgets::Row::new(header).style(STRONG))
        .row_highlight_style(CHOSEN.fg(Color::Reset).not_dim());
    frame.render_stateful_widget(table, area, &mut state.table);
}

#[cfg(test)]
mod tests {
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;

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
                let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
                terminal.draw(|frame| draw(frame, &mut state, Palette { colour: true })).unwrap();
                assert!(width < 6 || height < 2 || terminal.backend().to_string().contains("q quit"));
            }
        }
    }
}
