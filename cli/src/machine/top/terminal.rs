//! Takes over the terminal, writes the lines that have changed, and gives it back however `top` ends.

use std::io::{self, Write};
use std::panic;

use crossterm::terminal::{
    self, Clear, ClearType, DisableLineWrap, EnableLineWrap, EnterAlternateScreen, LeaveAlternateScreen,
};
use crossterm::{cursor, execute, queue};

use super::line::{Line, paint};

pub struct Terminal {
    /// Columns and rows.
    size: (u16, u16),
    /// What each row shows. A row that is missing is written at the next draw.
    shown: Vec<String>,
}

impl Terminal {
    pub fn enter() -> io::Result<Self> {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            restore();
            report(info);
            // A view whose surveys or keys have stopped would only mislead.
            std::process::exit(crate::exit::Status::Failed as i32);
        }));
        let mut terminal = Self { size: terminal::size()?, shown: Vec::new() };
        terminal.resume()?;
        Ok(terminal)
    }

    /// `lines` is given the width and the height, and returns a line for each row.
    pub fn draw(&mut self, lines: impl FnOnce(usize, usize) -> Vec<Line>) -> io::Result<()> {
        let size @ (width, height) = terminal::size()?;
        if std::mem::replace(&mut self.size, size) != size {
            self.shown.clear();
        }
        let painted: Vec<_> = lines(width.into(), height.into()).iter().map(|line| paint(line, width.into())).collect();
        let mut changes = Vec::new();
        for (row, text) in (0..height).zip(&painted) {
            if self.shown.get(usize::from(row)) != Some(text) {
                queue!(changes, cursor::MoveTo(0, row))?;
                changes.extend_from_slice(text.as_bytes());
            }
        }
        self.shown = painted;
        io::stdout().write_all(&changes)?;
        io::stdout().flush()
    }

    pub fn leave(&mut self) {
        restore();
    }

    pub fn resume(&mut self) -> io::Result<()> {
        terminal::enable_raw_mode()?;
        self.shown.clear();
        // A terminal may take a character for wider than we do, and the line must not then spill into the next.
        execute!(io::stdout(), EnterAlternateScreen, DisableLineWrap, cursor::Hide, Clear(ClearType::All))
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        restore();
    }
}

fn restore() {
    if terminal::is_raw_mode_enabled().unwrap_or(false) {
        let _ = execute!(io::stdout(), EnableLineWrap, LeaveAlternateScreen, cursor::Show);
        let _ = terminal::disable_raw_mode();
    }
}
