//! The styles of the screen. Without colour, everything can still be told apart.

use ratatui::style::{Color, Style};

pub const STRONG: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dim();
pub const CHOSEN: Style = Style::new().reversed();

#[derive(Clone, Copy)]
pub struct Palette {
    pub colour: bool,
}

impl Palette {
    pub fn tint(self, colour: Color) -> Style {
        if self.colour { Style::new().fg(colour) } else { Style::new() }
    }

    /// For a card of which this share is in use.
    pub fn fullness(self, share: f64) -> Style {
        self.tint(match share {
            ..0.7 => Color::Green,
            ..0.9 => Color::Yellow,
            _ => Color::Red,
        })
    }
}
