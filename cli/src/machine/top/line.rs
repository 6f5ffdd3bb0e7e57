//! A line of the screen, made of pieces of text that each have a style.

use anstyle::Style;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Its text must be printable, since it goes to the terminal as it is.
#[derive(Clone)]
pub struct Span {
    text: String,
    pub style: Style,
}

impl Span {
    pub fn plain(text: impl Into<String>) -> Self {
        Self::styled(text, Style::new())
    }

    pub fn styled(text: impl Into<String>, style: Style) -> Self {
        Self { text: text.into(), style }
    }

    pub fn spaces(count: usize) -> Self {
        Self::plain(" ".repeat(count))
    }
}

pub type Line = Vec<Span>;

/// The line cut or padded to exactly `width` columns, with the codes of its styles.
pub fn paint(line: &[Span], width: usize) -> String {
    let mut painted = String::new();
    let mut room = width;
    for Span { text, style } in line {
        // Half of a wide character becomes a space, so nothing that follows a cut can slip in.
        let columns = text.width().min(room);
        if columns > 0 {
            painted += &format!("{style}{}{style:#}", cut_or_pad(text, columns));
            room -= columns;
        }
    }
    painted + &" ".repeat(room)
}

pub fn cut_or_pad(text: &str, width: usize) -> String {
    let mut room = width;
    let fits = |character: &char| room.checked_sub(character.width().unwrap_or(0)).map(|left| room = left).is_some();
    let mut kept: String = text.chars().take_while(fits).collect();
    // A sequence, such as an emoji with its selector, can be wider than its characters.
    while kept.width() > width {
        kept.pop();
    }
    let padding = width - kept.width();
    kept + &" ".repeat(padding)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_as_wide_as_the_screen_whatever_its_script() {
        let line = [Span::styled("a训练", Style::new().bold()), Span::plain("b")];
        assert_eq!(paint(&line, 0), "");
        assert_eq!(paint(&line, 4), "\x1b[1ma训 \x1b[0m");
        assert_eq!(paint(&line, 8), "\x1b[1ma训练\x1b[0mb  ");
        assert_eq!(cut_or_pad("a\u{2764}\u{fe0f}", 2), "a\u{2764}");
    }
}
