//! Lays out sentences and tables for a terminal. All text passes through here, where it is made printable.

use std::fmt::Display;

use anstyle::AnsiColor;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::{Size, printable};

/// How wide a table may be where nothing says.
const LOG_WIDTH: usize = 120;
const GAP: usize = 2;
const BAR_COLUMNS: usize = 16;

/// What the place where text goes can show. The default is for a pipe or a log: no colour, and sentences stay on one
/// line so that they can be searched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Style {
    pub colour: bool,
    pub width: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tone {
    #[default]
    Plain,
    Strong,
    Faint,
    Accent,
    Good,
    Caution,
    Alarm,
}

impl Tone {
    fn style(self) -> anstyle::Style {
        match self {
            Self::Plain => anstyle::Style::new(),
            Self::Strong => anstyle::Style::new().bold(),
            Self::Faint => anstyle::Style::new().dimmed(),
            Self::Accent => AnsiColor::Cyan.on_default(),
            Self::Good => AnsiColor::Green.on_default(),
            Self::Caution => AnsiColor::Yellow.on_default(),
            Self::Alarm => AnsiColor::Red.on_default().bold(),
        }
    }
}

#[derive(Clone, Default)]
pub struct Cell {
    text: String,
    tone: Tone,
    is_figure: bool,
}

impl Cell {
    /// Aligned left, and cut short if the table is too wide.
    pub fn text(text: impl Display) -> Self {
        Self { text: printable(&text.to_string()).into_owned(), ..Self::default() }
    }

    /// Aligned right, and never cut.
    pub fn figure(text: impl Display) -> Self {
        Self { is_figure: true, ..Self::text(text) }
    }

    pub fn size(bytes: u64) -> Self {
        Self::figure(Size(bytes))
    }

    /// `bytes` as a part of `full_bytes`. Anything above zero shows.
    pub fn bar(bytes: u64, full_bytes: u64) -> Self {
        let eighths = (bytes as f64 / full_bytes.max(bytes).max(1) as f64 * (BAR_COLUMNS * 8) as f64).ceil() as usize;
        let bar = "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8];
        Self::figure(format_args!("{bar:·<BAR_COLUMNS$}")).toned(Tone::Accent)
    }

    pub fn toned(self, tone: Tone) -> Self {
        Self { tone, ..self }
    }
}

pub struct Layout {
    style: Style,
    text: String,
}

impl Layout {
    pub fn new(style: Style) -> Self {
        Self { style, text: String::new() }
    }

    pub fn finish(self) -> String {
        self.text
    }

    /// One empty line between paragraphs.
    pub fn gap(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    /// A sentence, wrapped on a terminal.
    pub fn say(&mut self, indent: usize, tone: Tone, sentence: impl Display) {
        let sentence = sentence.to_string();
        let sentence = keep_units_together(&printable(&sentence));
        let room = self.style.width.map_or(usize::MAX, |width| width - indent);
        let whole_words = textwrap::Options::new(room).word_splitter(textwrap::WordSplitter::NoHyphenation);
        for line in textwrap::wrap(&sentence, whole_words.break_words(false)) {
            let line = self.paint(&line.replace(UNBREAKABLE_SPACE, " "), tone);
            self.text += &format!("{:indent$}{line}\n", "");
        }
    }

    /// Rows may differ in length. A column that is empty throughout takes no room.
    pub fn table(&mut self, indent: usize, rows: &[Vec<Cell>]) {
        let widths = column_widths(rows, self.style.width.unwrap_or(LOG_WIDTH) - indent);
        for row in rows {
            let mut line = " ".repeat(indent);
            for (cell, &width) in row.iter().zip(&widths).filter(|(_, width)| **width > 0) {
                let text = shorten(&cell.text, width);
                let padding = width.saturating_sub(text.width());
                let (before, after) = if cell.is_figure { (padding, GAP) } else { (0, padding + GAP) };
                line += &format!("{:before$}{}{:after$}", "", self.paint(&text, cell.tone), "");
            }
            self.text += line.trim_end();
            self.text.push('\n');
        }
    }

    /// A table whose first cell is a title, which stands out to the left of the rows beneath it.
    pub fn titled_table(&mut self, mut rows: Vec<Vec<Cell>>) {
        for (index, first) in rows.iter_mut().filter_map(|row| row.first_mut()).enumerate() {
            if index == 0 { first.tone = Tone::Strong } else { first.text.insert_str(0, "  ") }
        }
        self.table(0, &rows);
    }

    fn paint(&self, text: &str, tone: Tone) -> String {
        let style = if self.style.colour && !text.is_empty() { tone.style() } else { anstyle::Style::new() };
        format!("{style}{text}{style:#}")
    }
}

/// Stands for a space at which a line must not break. Printable text has no such character of its own.
const UNBREAKABLE_SPACE: &str = "\u{1f}";

fn keep_units_together(sentence: &str) -> String {
    let units = ["KiB", "MiB", "GiB", "TiB"];
    units.iter().fold(sentence.to_owned(), |text, unit| {
        text.replace(&format!(" {unit}"), &format!("{UNBREAKABLE_SPACE}{unit}"))
    })
}

/// Narrows the widest columns of text until the table fits `room`.
fn column_widths(rows: &[Vec<Cell>], room: usize) -> Vec<usize> {
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    let cells = |column: usize| rows.iter().filter_map(move |row| row.get(column));
    let widest = |column| cells(column).map(|cell| cell.text.width().min(room)).max().unwrap_or(0);
    let mut widths: Vec<usize> = (0..columns).map(widest).collect();
    let flexible: Vec<usize> = (0..columns).filter(|&column| !cells(column).any(|cell| cell.is_figure)).collect();
    while widths.iter().filter(|width| **width > 0).map(|width| width + GAP).sum::<usize>() > room + GAP {
        match flexible.iter().max_by_key(|&&column| widths[column]) {
            Some(&column) if widths[column] > 8 => widths[column] -= 1,
            _ => break,
        }
    }
    widths
}

/// Cuts the middle out, since both the start of a name and its end (a line number, a method) tell.
pub fn shorten(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    let fitting = |mut room: usize| {
        move |character: &char| room.checked_sub(character.width().unwrap_or(1)).map(|left| room = left).is_some()
    };
    let room = width.saturating_sub(1);
    let end: Vec<char> = text.chars().rev().take_while(fitting(room / 2)).collect();
    text.chars().take_while(fitting(room - room / 2)).chain(['…']).chain(end.into_iter().rev()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wide_table_loses_text_and_keeps_its_figures() {
        let mut layout = Layout::new(Style { colour: false, width: Some(30) });
        let long = Cell::text("训练训练训练训练训练训练训练.py:88");
        layout.table(2, &[vec![long, Cell::size(3 << 30)], vec![Cell::text("a\x1b"), Cell::size(1)]]);
        assert_eq!(layout.finish(), "  训练训练…练.py:88   3.00 GiB\n  a\\u{1b}                  1 B\n");
    }

    #[test]
    fn a_line_never_breaks_inside_a_size() {
        let mut layout = Layout::new(Style { colour: false, width: Some(14) });
        layout.say(1, Tone::Alarm, "it took 41.3 GiB");
        assert_eq!(layout.finish(), " it took\n 41.3 GiB\n");
    }
}
