//! The value of `--simulate`: how many cards, and of what kind.

use std::fmt;
use std::str::FromStr;

use super::card::Card;

const MAX_CARDS: u32 = 16;
/// The cards of a common server.
const NODE_CARDS: u32 = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    /// None if the user gave none.
    count: Option<u32>,
    pub card: Card,
}

impl Shape {
    pub fn count(&self) -> u32 {
        self.count.unwrap_or(1)
    }

    /// With no count, the machine is one of the equal servers that would hold this many ranks.
    pub fn for_world(self, ranks: u32) -> Self {
        let server = (1..=NODE_CARDS).rfind(|cards| ranks.is_multiple_of(*cards));
        Self { count: self.count.or(server), ..self }
    }

    /// With no count, the machine has this many cards, if a machine can.
    pub fn or_count(self, cards: Option<u32>) -> Self {
        Self { count: self.count.or(cards.filter(|cards| (2..=MAX_CARDS).contains(cards))), ..self }
    }

    pub fn with_card(&self, card: Card) -> Self {
        Self { count: self.count, card }
    }

    /// Without a count of one.
    pub fn name(&self) -> String {
        if self.count() == 1 { self.card.id.clone() } else { self.to_string() }
    }

    /// Tells the card exactly, which the id of a plain one may not.
    fn exact_card(&self) -> String {
        if self.card.is_named() { self.card.id.clone() } else { format!("{}B", self.card.total_bytes) }
    }

    pub fn folder_name(&self) -> String {
        format!("machine-{}x{}", self.count(), self.exact_card())
    }

    pub fn of_folder_name(name: &str) -> Option<Self> {
        name.strip_prefix("machine-")?.parse().ok()
    }

    /// The file from which the simulated libraries learn their cards. sim/README.md gives its keys.
    pub fn description(&self) -> String {
        let Card { name, capability, multiprocessors, board_bytes, total_bytes, context_bytes, .. } = &self.card;
        format!(
            "count {}\nname {name}\ncapability {capability}\nmultiprocessors {multiprocessors}\n\
             board_bytes {board_bytes}\nreserved_bytes {}\ncontext_bytes {context_bytes}\nshares_host_memory {}\n",
            self.count(),
            board_bytes - total_bytes,
            self.card.shares_host_memory
        )
    }
}

impl FromStr for Shape {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // The x of `rtx4090` follows a letter, and that of a count does not.
        let counted = text.split_once(['x', 'X', '×', '*']).filter(|(count, _)| !count.contains(char::is_alphabetic));
        let Some((count, card)) = counted else { return Ok(Self { count: None, card: text.parse()? }) };
        let count = count.trim().parse().ok().filter(|count| (1..=MAX_CARDS).contains(count));
        let advice = format!("expected a count from 1 to {MAX_CARDS} and a card or size, such as 8xh100 or 2x80GiB");
        Ok(Self { count: Some(count.ok_or(advice)?), card: card.parse()? })
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.count() {
            1 if self.card.is_named() => formatter.write_str(&self.card.id),
            count => write!(formatter, "{count}x{}", self.card.id),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_names_one_machine() {
        let plain = ["2x16GiB", "2X16g", "2 x 16 GB", "2×16384M"].map(|text| (text, "2x16GiB"));
        let named = ["2xrtx4090", "2 x RTX 4090", "2x4090"].map(|text| (text, "2xrtx4090"));
        for (text, machine) in plain.into_iter().chain(named) {
            let shape: Shape = text.parse().unwrap();
            assert_eq!(shape.to_string(), machine);
            assert_eq!(Shape::of_folder_name(&shape.folder_name()), Some(shape));
        }
        assert_eq!("79.6G".parse::<Shape>().unwrap().to_string(), "1x79.6GiB");
        assert_eq!("NVIDIA A100-SXM4-80GB".parse::<Shape>().unwrap().to_string(), "a100-80gb");
    }

    #[test]
    fn impossible_machines_are_refused() {
        for text in ["", "2x", "x8G", "0x8G", "17x8G", "-1x8G", "2x80", "1x0", "1x2T", "2x2x8G", "2xa100"] {
            assert!(text.parse::<Shape>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_world_fills_equal_servers_unless_a_count_is_given() {
        let count = |text: &str, ranks| text.parse::<Shape>().unwrap().for_world(ranks).count();
        assert_eq!([count("l4", 2), count("l4", 64), count("l4", 12), count("1xl4", 64)], [2, 8, 6, 1]);
    }
}
