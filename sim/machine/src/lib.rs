//! One simulated machine: its cards, and the memory that its processes hold on them.

mod arch;
mod card;
mod description;
mod driver;
mod faults;
mod ledger;
mod loader;
mod pointer;

use std::path::{Path, PathBuf};
use std::{env, fs};

pub use card::{Card, MAX_CARDS};
pub use description::Description;
pub use driver::{driver_export, note, note_gap, run_kernel};
pub use faults::Faults;
pub use ledger::{Holder, Ledger, ProcessSlot};
pub use loader::own_path;
pub use pointer::{Code, Pointer};

/// The CUDA version of the driver, as `cuDriverGetVersion` gives it.
pub const CUDA_VERSION: i32 = 13050;

/// A machine is a folder with a description of its cards.
pub struct Machine {
    folder: PathBuf,
    pub cards: usize,
    pub description: Description,
}

impl Machine {
    /// The machine whose folder this library was loaded from, or else the one that the environment names. If that
    /// folder has gone, it is the spare one of the same name beside the library.
    pub fn find() -> Option<Self> {
        let own = own_path();
        let beside = own.as_deref().and_then(Path::parent);
        beside.and_then(Self::at).or_else(|| {
            let named = PathBuf::from(env::var_os("GPUALLOC_SIM_MACHINE")?);
            Self::at(&named).or_else(|| Self::at(&beside?.join(named.file_name()?)))
        })
    }

    fn at(folder: &Path) -> Option<Self> {
        let mut description = Description::parse(&fs::read_to_string(folder.join(description::FILE)).ok()?)?;
        let margin = fs::read_to_string(folder.join("margin")).ok();
        description.reserved_bytes += margin.and_then(|bytes| bytes.parse().ok()).unwrap_or(0);
        Some(Self { folder: folder.to_owned(), cards: description.count, description })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn ledger(&self) -> Option<Ledger> {
        Ledger::open(self.folder.join("ledger-1"), self.cards)
    }

    pub fn name(&self) -> &str {
        &self.description.name
    }

    pub fn total_bytes(&self, card: Card, faults: &Faults) -> u64 {
        self.description.board_bytes / card.instance.map_or(1, |_| faults.instances(card.index).max(1).into())
    }

    /// What the driver keeps for itself, and leaves out of CUDA's total.
    pub fn reserved_bytes(&self, card: Card, faults: &Faults) -> u64 {
        faults.number("reserved", card.index).unwrap_or(self.description.reserved_bytes)
    }

    /// What no real process of the machine can have.
    pub fn unavailable_bytes(&self, card: Card, faults: &Faults) -> u64 {
        self.reserved_bytes(card, faults) + faults.processes(card.index).iter().map(|(_, bytes)| bytes).sum::<u64>()
    }

    /// The same on every machine of this shape.
    pub fn uuid(&self, card: Card) -> [u8; 16] {
        let (bytes, instance) = (self.description.board_bytes, card.instance.map_or(u64::MAX, u64::from));
        let parts = [self.cards as u64, bytes, card.index as u64, instance];
        let mix = |state: u128, part: u64| {
            let product = (state ^ u128::from(part)).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835);
            product ^ (product >> 61)
        };
        parts.into_iter().chain([0; 2]).fold(1, mix).to_be_bytes()
    }

    pub fn uuid_text(&self, card: Card) -> String {
        let hex = format!("{:032x}", u128::from_be_bytes(self.uuid(card)));
        let kind = if card.instance.is_some() { "MIG" } else { "GPU" };
        format!("{kind}-{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
    }

    /// Every card, each followed by its MIG instances.
    pub fn cards_and_instances(&self, faults: &Faults) -> Vec<Card> {
        let of = |index| (0..faults.instances(index)).map(move |instance| Card { index, instance: Some(instance) });
        (0..self.cards).flat_map(|index| [Card::whole(index)].into_iter().chain(of(index))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_prefix_tells_all_cards_apart() {
        let text = "count 16\nname A\ncapability 8.0\nmultiprocessors 1\nboard_bytes 1073741824\nreserved_bytes 0\n\
                    context_bytes 0";
        let machine = Machine { folder: PathBuf::new(), cards: 16, description: Description::parse(text).unwrap() };
        let prefixes: std::collections::HashSet<_> =
            (0..16).map(|index| machine.uuid_text(Card::whole(index))[..10].to_owned()).collect();
        assert_eq!(prefixes.len(), 16);
    }
}
