//! The value of `--simulate`: how many cards, and how large.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use crate::units::Size;

const MAX_CARDS: u32 = 16;
const MIN_CARD: Size = Size(16 << 20);
const MAX_CARD: Size = Size(1 << 40);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    cards: u32,
    card: Size,
}

impl Shape {
    /// The simulated libraries learn the shape from this name.
    pub fn folder_name(self) -> String {
        format!("machine-{}x{}", self.cards, self.card.0)
    }

    pub fn of_folder(folder: &Path) -> Option<Self> {
        format!("{}B", folder.file_name()?.to_str()?.strip_prefix("machine-")?).parse().ok()
    }
}

impl FromStr for Shape {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (cards, card) = text.split_once(['x', 'X', '×', '*']).unwrap_or(("1", text));
        let cards = cards.trim().parse().ok().filter(|cards| (1..=MAX_CARDS).contains(cards));
        let cards = cards.ok_or(format!("expected a count from 1 to {MAX_CARDS} and a size, such as 2x80GiB"))?;
        let card: Size = card.parse()?;
        if !(MIN_CARD..=MAX_CARD).contains(&card) {
            return Err("a simulated card has from 16MiB to 1TiB".to_owned());
        }
        Ok(Self { cards, card })
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let bytes = self.card.0;
        let whole = [(30, "GiB"), (20, "MiB")].into_iter().find(|&(bits, _)| bytes.trailing_zeros() >= bits);
        match whole {
            Some((bits, unit)) => write!(formatter, "{}x{}{unit}", self.cards, bytes >> bits),
            None => write!(formatter, "{}x{}", self.cards, self.card.to_string().replace(' ', "")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_names_one_machine() {
        for text in ["2x16GiB", "2X16g", "2 x 16 GB", "2×16384M"] {
            let shape: Shape = text.parse().unwrap();
            assert_eq!(shape.to_string(), "2x16GiB");
            assert_eq!(Shape::of_folder(shape.folder_name().as_ref()), Some(shape));
        }
        assert_eq!("79.6G".parse::<Shape>().unwrap().to_string(), "1x79.6GiB");
    }

    #[test]
    fn impossible_machines_are_refused() {
        for text in ["", "2x", "x8G", "0x8G", "17x8G", "-1x8G", "2x80", "1x0", "1x2T", "2x2x8G"] {
            assert!(text.parse::<Shape>().is_err(), "{text}");
        }
    }
}
