//! One reading of one GPU.

use gpualloc_report::Uuid;
use nvml_wrapper_sys::bindings::{
    nvmlComputeMode_enum_NVML_COMPUTEMODE_EXCLUSIVE_PROCESS as EXCLUSIVE_PROCESS,
    nvmlComputeMode_enum_NVML_COMPUTEMODE_EXCLUSIVE_THREAD as EXCLUSIVE_THREAD,
    nvmlComputeMode_enum_NVML_COMPUTEMODE_PROHIBITED as PROHIBITED,
};

use super::error::Error;
use super::library::Device;
use super::processes::{self, GpuProcess};

/// A GPU, or a MIG slice of one. What NVML does not say is `None`, never 0.
#[derive(Clone, Debug, Default)]
pub struct Card {
    /// The number that nvidia-smi shows. A slice has its card's.
    pub index: Option<u32>,
    /// Its number within its card, in a list of all cards.
    pub slice: Option<u32>,
    pub uuid: Option<Uuid>,
    pub name: Option<String>,
    /// Why it cannot be read.
    pub error: Option<String>,
    pub sharing: Sharing,
    pub total_bytes: Option<u64>,
    /// Without what the driver reserves, where the driver tells them apart.
    pub used_bytes: Option<u64>,
    pub free_bytes: Option<u64>,
    pub reserved_bytes: Option<u64>,
    pub processes: Vec<GpuProcess>,
    /// False if NVML would not list them, so that an empty list proves nothing.
    pub processes_known: bool,
}

/// Who may make a context on a card.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sharing {
    #[default]
    Anyone,
    OneProcess,
    Nobody,
    /// Programs run on its MIG slices, not on it.
    Sliced,
}

impl Card {
    /// The processes are read before the memory, so what they hold is in `used_bytes` unless they freed it since.
    pub(super) fn read(device: &Device, index: Option<u32>) -> Self {
        let listed = processes::read(device);
        let mut card = Self {
            index,
            uuid: device.uuid().ok().map(Uuid),
            name: device.name().ok(),
            sharing: match device.compute_mode() {
                Ok(EXCLUSIVE_PROCESS | EXCLUSIVE_THREAD) => Sharing::OneProcess,
                Ok(PROHIBITED) => Sharing::Nobody,
                _ => Sharing::Anyone,
            },
            processes_known: listed.is_ok(),
            processes: listed.unwrap_or_default(),
            ..Self::default()
        };
        match device.memory() {
            Ok(figures) => [card.total_bytes, card.used_bytes, card.free_bytes, card.reserved_bytes] = figures,
            // An integrated GPU has no memory of its own, and only root may read a card that is sliced.
            Err(Error::NOT_SUPPORTED | Error::NO_PERMISSION) => {}
            Err(error) => return Self { uuid: card.uuid, name: card.name, ..Self::unreadable(index, error) },
        }
        card
    }

    pub(super) fn unreadable(index: Option<u32>, error: Error) -> Self {
        Self { index, error: Some(error.to_string()), ..Self::default() }
    }

    /// The most that programs can have.
    pub fn usable_bytes(&self) -> Option<u64> {
        Some(self.total_bytes?.saturating_sub(self.reserved_bytes.unwrap_or(0)))
    }

    /// As people name it: `2`, or `2:0` for a slice.
    pub fn label(&self) -> String {
        let index = self.index.map_or("?".to_owned(), |index| index.to_string());
        self.slice.map_or(index.clone(), |slice| format!("{index}:{slice}"))
    }
}
