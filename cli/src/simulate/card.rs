//! One kind of simulated card: a named one from `cards.csv`, or a plain one of some size.

use std::str::FromStr;
use std::sync::LazyLock;

use gpualloc_report::text::Size;
use serde::Deserialize;

const MIB: u64 = 1 << 20;
const MIN_PLAIN: Size = Size(16 * MIB);
const MAX_PLAIN: Size = Size(1 << 40);
const PLAIN_CONTEXT_BYTES: u64 = 256 * MIB;

/// Words that people put before a card's name, or leave out.
const BRANDS: [&str; 4] = ["nvidia", "tesla", "geforce", "rtx"];
/// How a card is attached, which changes its memory little. Longer words come before their prefixes.
const FORMS: [&str; 5] = ["sxm2", "sxm4", "sxm5", "sxm", "pcie"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Card {
    /// As `--simulate` takes it: `h100` or `16GiB`.
    pub id: String,
    /// As `nvidia-smi` prints it.
    pub name: String,
    /// The compute capability, such as `9.0`.
    pub capability: String,
    pub multiprocessors: u32,
    /// `nvidia-smi`'s total, of which the driver keeps a part.
    pub board_bytes: u64,
    /// What CUDA offers.
    pub total_bytes: u64,
    pub context_bytes: u64,
    /// Which figures are estimates: `board`, `total`, `context`.
    pub estimated: Vec<String>,
    /// It has no memory of its own, so NVML gives no figures for it.
    pub shares_host_memory: bool,
}

#[derive(Deserialize)]
struct Row {
    id: String,
    name: String,
    capability: String,
    multiprocessors: u32,
    board_mib: u64,
    total_mib: u64,
    context_mib: u64,
    estimated: String,
    shares_host_memory: bool,
}

impl From<Row> for Card {
    fn from(row: Row) -> Self {
        Self {
            id: row.id,
            name: row.name,
            capability: row.capability,
            multiprocessors: row.multiprocessors,
            board_bytes: row.board_mib * MIB,
            total_bytes: row.total_mib * MIB,
            context_bytes: row.context_mib * MIB,
            estimated: row.estimated.split_whitespace().map(|column| column.replace("_mib", "")).collect(),
            shares_host_memory: row.shares_host_memory,
        }
    }
}

impl Card {
    pub fn named() -> &'static [Self] {
        static CARDS: LazyLock<Vec<Card>> = LazyLock::new(|| {
            let table = csv::ReaderBuilder::new().comment(Some(b'#')).from_reader(&include_bytes!("cards.csv")[..]);
            table.into_deserialize::<Row>().map(|row| row.expect("cards.csv is well formed").into()).collect()
        });
        &CARDS
    }

    /// An A100's chip with exactly this much memory.
    fn plain(size: Size) -> Result<Self, String> {
        if !(MIN_PLAIN..=MAX_PLAIN).contains(&size) {
            return Err("a simulated card has from 16MiB to 1TiB".to_owned());
        }
        let whole = [(30, "GiB"), (20, "MiB")].into_iter().find(|&(bits, _)| size.0.trailing_zeros() >= bits);
        Ok(Self {
            id: whole.map_or(size.to_string().replace(' ', ""), |(bits, unit)| format!("{}{unit}", size.0 >> bits)),
            name: "Simulated GPU".to_owned(),
            capability: "8.0".to_owned(),
            multiprocessors: 108,
            board_bytes: size.0,
            total_bytes: size.0,
            context_bytes: PLAIN_CONTEXT_BYTES.min(size.0 / 8),
            estimated: Vec::new(),
            shares_host_memory: false,
        })
    }

    pub fn is_named(&self) -> bool {
        Self::named().contains(self)
    }

    /// Its id and its name, and its id with the size on its label, as in `h100-80gb`.
    fn spellings(&self) -> [String; 3] {
        let label_gb = self.board_bytes.div_ceil(8 << 30) * 8;
        [&self.id, &self.name, &format!("{}{label_gb}gb", self.id)].map(|text| normalized(text))
    }

    /// The cards whose names start as this does, or else those that are the fewest edits away.
    fn nearest(typed: &str) -> Vec<&'static str> {
        let distance = |card: &Self| {
            let id = normalized(&card.id);
            let is_related = id.starts_with(typed) || typed.starts_with(&id);
            let model = normalized(card.id.split('-').next().unwrap_or_default());
            let edits = |name: &str| strsim::damerau_levenshtein(name, typed);
            if is_related { 0 } else { edits(&id).min(edits(&model)) }
        };
        let least = Self::named().iter().map(distance).min().filter(|&edits| edits <= 2 && edits < typed.len());
        Self::named().iter().filter(|card| Some(distance(card)) == least).map(|card| card.id.as_str()).collect()
    }
}

/// A name without its case, punctuation, brand and form.
fn normalized(name: &str) -> String {
    let bare: String = name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect();
    let bare = BRANDS.iter().fold(bare.as_str(), |rest, brand| rest.strip_prefix(brand).unwrap_or(rest));
    let bare = FORMS.iter().fold(bare.to_owned(), |rest, form| rest.replace(form, ""));
    bare.replace("gib", "g").replace("gb", "g")
}

impl FromStr for Card {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (text, typed) = (text.trim(), normalized(text));
        // A size comes first, so that `4090M` and `40.90G` stay sizes.
        let size = text.parse::<Size>();
        let named = Self::named().iter().find(|card| card.spellings().contains(&typed));
        if let (Some(card), Err(_)) = (named, &size) {
            return Ok(card.clone());
        }
        if !text.starts_with(char::is_alphabetic) {
            return Self::plain(size?);
        }
        let all = || Self::named().iter().map(|card| card.id.as_str()).collect::<Vec<_>>().join(", ");
        Err(match Self::nearest(&typed).as_slice() {
            [] => format!("no card is called '{text}'; give a size such as 24GiB, or one of {}", all()),
            nearest => format!("no card is called '{text}'; try {}, or a size such as 24GiB", nearest.join(" or ")),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(text: &str) -> String {
        text.parse::<Card>().map_or_else(|error| error, |card| card.id)
    }

    #[test]
    fn every_card_is_found_by_its_id_and_by_its_name() {
        for card in Card::named() {
            assert_eq!([id(&card.id.to_uppercase()), id(&card.name)], [card.id.as_str(); 2]);
            assert!(card.context_bytes < card.total_bytes && card.total_bytes < card.board_bytes, "{}", card.id);
        }
    }

    #[test]
    fn ordinary_spellings_work() {
        let spellings = [
            ("RTX 4090", "rtx4090"),
            ("4090", "rtx4090"),
            ("A100 80G", "a100-80gb"),
            ("a100_40GiB", "a100-40gb"),
            ("NVIDIA A100 80GB PCIe", "a100-80gb"),
            ("Tesla V100-SXM2-32GB", "v100-32gb"),
            ("H100-80GB", "h100"),
            ("nvidia-l4", "l4"),
            ("4090M", "4090MiB"),
        ];
        for (text, card) in spellings {
            assert_eq!(id(text), card);
        }
    }

    #[test]
    fn an_unknown_or_ambiguous_name_gets_the_nearest() {
        assert!(id("a100").contains("try a100-40gb or a100-80gb,"));
        assert!(id("H100 NVL").contains("try h100,"));
        assert!(id("rtx4080").contains("try rtx4090,"));
        assert!(id("radeon").contains("one of t4, v100-16gb"));
    }
}
