//! The cards, each with a bar and its history: on two lines, on one, or side by side, as room allows.

use gpualloc_report::text::layout::shorten;
use gpualloc_report::text::printable;
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Color;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::state::State;
use super::styles::{FAINT, Palette, STRONG};
use crate::machine::survey::Device;
use crate::machine::survey::table::{UNKNOWN, percent, size};

const NARROWEST_CARD: usize = 38;
const CLAIMED_WIDTH: usize = " + 1000 MiB claimed".len();
const GUTTER: usize = 2;
const LEVELS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// Draws from the top of `area`, and returns how many of its lines that took.
pub fn draw(frame: &mut Frame, area: Rect, state: &State, palette: Palette) -> u16 {
    let (devices, width, height) = (&state.survey.devices, usize::from(area.width), usize::from(area.height).max(1));
    let label_width = devices.iter().map(|device| device.label.len()).max().unwrap_or(0);
    let card = |at: usize, width| Card { device: &devices[at], at, state, palette, label_width, width };
    let lines: Vec<Line> = if devices.len() * 2 <= height && width >= 2 * NARROWEST_CARD {
        (0..devices.len()).flat_map(|at| card(at, width).roomy()).collect()
    } else {
        let columns = devices.len().div_ceil(height).min((width + GUTTER) / (NARROWEST_CARD + GUTTER)).max(1);
        let rows = devices.len().div_ceil(columns).min(height);
        let width = ((width + GUTTER) / columns).saturating_sub(GUTTER);
        let cell = |at: usize| match devices.len() - at {
            left if at + 1 == rows * columns && left > 1 => vec![Span::styled(format!("and {left} more"), FAINT)],
            _ => card(at, width).compact(),
        };
        let line = |row| (row..devices.len()).step_by(rows).take(columns).map(cell).collect::<Vec<_>>();
        (0..rows).map(|row| line(row).join(&Span::raw(" ".repeat(GUTTER))).into()).collect()
    };
    let taken = lines.len() as u16;
    frame.render_widget(ratatui::text::Text::from(lines), area);
    taken
}

struct Card<'a> {
    device: &'a Device,
    at: usize,
    state: &'a State,
    palette: Palette,
    label_width: usize,
    width: usize,
}

impl Card<'_> {
    fn roomy(&self) -> [Line<'static>; 2] {
        let device = self.device;
        let room = self.width - self.label_width - 1;
        let indent = Span::raw(" ".repeat(self.label_width + 1));
        if let Some(error) = self.error(room) {
            return [vec![self.label(), self.name(room)].into(), vec![indent, error].into()];
        }
        let (bar_width, history_width) = (room * 3 / 5, room - room * 3 / 5 - GUTTER);
        let figures = format!(" {} of {}", size(device.used_bytes), size(device.total_bytes));
        let claimed = device.claimed_bytes.filter(|&bytes| bytes > 0);
        let claimed = claimed.map(|bytes| format!(" + {} claimed", size(Some(bytes)))).unwrap_or_default();
        // The same room on every card, so that the bars share a scale.
        let any_claims = self.state.survey.devices.iter().any(|device| device.claimed_bytes > Some(0));
        let claimed = format!("{claimed:>0$}", if any_claims { CLAIMED_WIDTH } else { 0 });
        let mut users: Vec<_> = self.state.rows.iter().filter(|row| row.device == self.at).collect();
        users.sort_by_key(|row| &row.user);
        let mut users: Vec<_> = users.into_iter().filter_map(|row| row.user.as_deref()).collect();
        users.dedup();
        let activity = format!("{:>4} busy  {}", percent(device.utilization_percent), users.join(" "));
        let name_width = (bar_width + GUTTER).saturating_sub(figures.len() + GUTTER);
        let above = vec![
            self.label(),
            self.name(name_width),
            Span::styled(figures, STRONG),
            Span::raw(" ".repeat(GUTTER)),
            Span::raw(fit(&activity, history_width)),
        ];
        let mut below = vec![indent];
        below.extend(self.bar(bar_width.saturating_sub(claimed.len())));
        below.extend([Span::styled(claimed, FAINT), Span::raw(" ".repeat(GUTTER)), self.history(history_width)]);
        [above.into(), below.into()]
    }

    /// Exactly as wide as the card.
    fn compact(&self) -> Vec<Span<'static>> {
        let device = self.device;
        let room = self.width.saturating_sub(self.label_width + 1);
        if let Some(error) = self.error(room) {
            return vec![self.label(), error];
        }
        let gib = |bytes: Option<u64>| {
            let gib = bytes.map(|bytes| bytes as f64 / f64::from(1 << 30));
            gib.map_or(UNKNOWN.to_owned(), |gib| format!("{gib:.*}", usize::from(gib < 99.95)))
        };
        let (used, total) = (gib(device.used_bytes), gib(device.total_bytes));
        let figures = format!(" {used:>4}/{total:<4} GiB {:>4} ", percent(device.utilization_percent));
        let room = room.saturating_sub(figures.len());
        let name_width = if room >= 50 { (room * 2 / 5).min(26) } else { 0 };
        let history_width = (room - name_width) * 2 / 5;
        let mut spans = vec![self.label(), self.name(name_width.saturating_sub(1))];
        spans.push(Span::raw(" ".repeat(name_width.min(1))));
        spans.extend(self.bar(room - name_width - history_width));
        spans.extend([Span::raw(figures), self.history(history_width)]);
        spans
    }

    fn label(&self) -> Span<'static> {
        Span::styled(format!("{:>1$} ", self.device.label, self.label_width), STRONG)
    }

    fn name(&self, width: usize) -> Span<'static> {
        Span::raw(fit(self.device.name.as_deref().unwrap_or(UNKNOWN), width))
    }

    fn error(&self, width: usize) -> Option<Span<'static>> {
        Some(Span::styled(fit(self.device.error.as_ref()?, width), self.palette.tint(Color::Red)))
    }

    /// In use, claimed and free. Anything above zero shows.
    fn bar(&self, width: usize) -> Vec<Span<'static>> {
        let Some((used, total)) = self.device.used_bytes.zip(self.device.total_bytes) else {
            return vec![Span::raw(" ".repeat(width))];
        };
        let share = |bytes: u64| bytes as f64 / total.max(1) as f64;
        let cells = |bytes: u64| ((share(bytes) * width as f64).round() as usize).max((bytes > 0).into()).min(width);
        let (filled, promised) = (cells(used), cells(used.saturating_add(self.device.claimed_bytes.unwrap_or(0))));
        vec![
            Span::styled("█".repeat(filled), self.palette.fullness(share(used))),
            Span::styled("▒".repeat(promised - filled), self.palette.tint(Color::Blue)),
            Span::styled("·".repeat(width - promised), FAINT),
        ]
    }

    /// The newest reading is on the right.
    fn history(&self, width: usize) -> Span<'static> {
        let shares = self.state.history.get(&self.device.label).into_iter().flatten();
        let level = |share: &Option<f64>| share.map_or(' ', |share| LEVELS[((share * 8.0) as usize).min(7)]);
        let newest: Vec<char> = shares.rev().take(width).map(level).collect();
        Span::styled(format!("{:>width$}", newest.iter().rev().collect::<String>()), self.palette.tint(Color::Cyan))
    }
}

/// Printable, and cut or padded to `width`.
fn fit(text: &str, width: usize) -> String {
    let text = if width == 0 { String::new() } else { shorten(&printable(text), width) };
    let padding = width.saturating_sub(text.width());
    text + &" ".repeat(padding)
}
