//! Names a card of the machine.

pub const MAX_CARDS: usize = 16;

/// A card by NVML index, or one of its MIG instances.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Card {
    pub index: usize,
    pub instance: Option<u32>,
}

impl Card {
    pub fn whole(index: usize) -> Self {
        Self { index, instance: None }
    }

    pub fn pci_bus(self) -> u32 {
        0x10 + self.index as u32
    }

    /// Accepts `[domain:]bus:device[.function]`, as CUDA and NVML do.
    pub fn is_at(self, pci_address: &str) -> bool {
        pci_address.rsplit(':').nth(1).and_then(|bus| u32::from_str_radix(bus, 16).ok()) == Some(self.pci_bus())
    }
}
