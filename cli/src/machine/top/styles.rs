//! The styles of the screen. Without colour, everything can still be told apart.

use anstyle::{AnsiColor, Style};

pub const STRONG: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();
pub const CHOSEN: Style = Style::new().invert();

#[derive(Clone, Copy)]
pub struct Palette {
    pub colour: bool,
}

impl Palette {
    pub fn tint(self, colour: AnsiColor) -> Style {
        if self.colour { colour.on_default() } else { Style::new() }
    }

    /// For a card of which this share is in use.
    pub fn fullness(self, share: f64) -> Style {
        self.tint(match share {
            ..0.7 => AnsiColor::Green,
            ..0.9 => AnsiColor::Yellow,
            _ => AnsiColor::Red,
        })
    }
}
