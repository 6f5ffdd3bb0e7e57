//! The table of processes, scrolled so that the selected one shows.

use anstyle::AnsiColor;
use gpualloc_report::text::printable;

use super::line::{Line, Span, cut_or_pad};
use super::rows::Row;
use super::state::State;
use super::styles::{CHOSEN, FAINT, Palette, STRONG};
use crate::machine::survey::table::{UNKNOWN, size};

pub fn lines(state: &mut State, width: usize, height: usize, palette: Palette) -> Vec<Line> {
    if state.rows.is_empty() {
        return vec![vec![Span::styled("No process is using a GPU.", FAINT)]];
    }
    let room = height.saturating_sub(1).max(1);
    let highest = state.selected.min(state.rows.len().saturating_sub(room));
    state.first_shown = state.first_shown.min(highest).max((state.selected + 1).saturating_sub(room));

    let label = |row: &Row| &state.survey.devices[row.device].label;
    let widest = |width: &dyn Fn(&Row) -> usize| state.rows.iter().map(width).max().unwrap_or(0);
    let gpu_width = widest(&|row| label(row).len()).max(3);
    let pid_width = widest(&|row| row.pid.to_string().len()).max(3) + 1;
    let user_width = widest(&|row| row.user.as_ref().map_or(0, String::len)).clamp(4, (width / 10).max(8));
    let listed = |gpu: &str, pid: &str, user: &str, memory: &str| {
        format!("{gpu:>gpu_width$} {pid:>pid_width$} {} {memory:>9} ", cut_or_pad(&printable(user), user_width))
    };
    let tracked = |in_use: &str, taken: &str, last_alloc: &str| format!("{in_use:>9} {taken:>9} {last_alloc:>11} ");

    let header = listed("GPU", "PID", "User", "Memory") + &tracked("In use", "Taken", "Last alloc") + "Command";
    let mut lines = vec![vec![Span::styled(header, STRONG)]];
    for (at, row) in state.rows.iter().enumerate().skip(state.first_shown).take(room) {
        let user = row.user.as_deref().unwrap_or(UNKNOWN);
        let mut line = vec![
            Span::plain(listed(label(row), &row.pid.to_string(), user, &size(row.used_bytes))),
            match &row.inside {
                Some(inside) => Span::styled(
                    tracked(&size(Some(inside.in_use_bytes)), &size(Some(inside.taken_bytes)), &inside.last_alloc()),
                    palette.tint(AnsiColor::Cyan),
                ),
                None => Span::styled(tracked("-", "-", "-"), FAINT),
            },
            Span::plain(printable(&row.command)),
        ];
        if at == state.selected {
            line.push(Span::spaces(width));
            line.iter_mut().for_each(|span| span.style = CHOSEN);
        }
        lines.push(line);
    }
    lines
}
