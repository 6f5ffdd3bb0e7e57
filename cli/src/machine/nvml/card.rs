//! One reading of one GPU.

use gpualloc_report::Uuid;
use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::ComputeMode;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper_sys::bindings::{NVML_DEVICE_NAME_V2_BUFFER_SIZE, nvmlMemory_t};

use super::host_memory::{self, HostMemory};
use super::processes::{self, GpuProcess, known};

/// A GPU, or a MIG slice of one. What NVML does not say is `None`, never 0.
#[derive(Clone, Debug, Default)]
pub struct Card {
    /// The number that nvidia-smi shows. A slice has its card's.
    pub index: Option<u32>,
    /// Its number within its card, in a list of all cards.
    pub slice: Option<u32>,
    pub uuid: Option<Uuid>,
    pub name: Option<String>,
    pub error: Option<String>,
    pub sharing: Sharing,
    pub total_bytes: Option<u64>,
    /// Without what the driver reserves, where the driver tells them apart.
    pub used_bytes: Option<u64>,
    pub free_bytes: Option<u64>,
    /// What the driver keeps, or the host where the memory is the host's.
    pub reserved_bytes: Option<u64>,
    pub shares_host_memory: bool,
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
    pub(super) fn read(device: &Device, index: Option<u32>, host: HostMemory) -> Self {
        let listed = processes::read(device);
        let mut card = Self {
            index,
            uuid: device.uuid().ok().map(Uuid),
            name: name(device).ok(),
            sharing: match device.compute_mode() {
                Ok(ComputeMode::ExclusiveProcess | ComputeMode::ExclusiveThread) => Sharing::OneProcess,
                Ok(ComputeMode::Prohibited) => Sharing::Nobody,
                _ => Sharing::Anyone,
            },
            processes_known: listed.is_ok(),
            processes: listed.unwrap_or_default(),
            ..Self::default()
        };
        match memory(device) {
            Ok(figures) => [card.total_bytes, card.used_bytes, card.free_bytes, card.reserved_bytes] = figures,
            Err(NvmlError::NotSupported) if host_memory::is_reached_by(device) => {
                let held = processes::total_bytes(&card.processes).filter(|_| card.processes_known);
                [card.total_bytes, card.used_bytes, card.free_bytes, card.reserved_bytes] = host.figures(held);
                card.shares_host_memory = true;
            }
            // Only root may read a card that is sliced.
            Err(NvmlError::NotSupported | NvmlError::NoPermission) => {}
            Err(error) => return Self { uuid: card.uuid, name: card.name, ..Self::unreadable(index, &error) },
        }
        card
    }

    pub(super) fn unreadable(index: Option<u32>, error: &NvmlError) -> Self {
        Self { index, error: Some(explain(error)), ..Self::default() }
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

/// Total, used, free and reserved.
pub(super) fn memory(device: &Device) -> Result<[Option<u64>; 4], NvmlError> {
    let figures = match device.memory_info() {
        Ok(memory) => [memory.total, memory.used, memory.free, memory.reserved],
        // Drivers before 510 have only the first form, which counts reserved memory as used.
        Err(NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound) => {
            let call = nvml_sym(device.nvml().lib().nvmlDeviceGetMemoryInfo.as_ref())?;
            let mut memory = nvmlMemory_t { total: 0, free: 0, used: 0 };
            // SAFETY: the handle is live, and `memory` is the structure that the call fills.
            nvml_try(unsafe { call(device.handle(), &mut memory) })?;
            [memory.total, memory.used, memory.free, u64::MAX]
        }
        Err(error) => return Err(error),
    };
    Ok(figures.map(known))
}

pub(super) fn explain(error: &NvmlError) -> String {
    match error {
        NvmlError::GpuLost => "the GPU is lost (it fell off the bus)".to_owned(),
        NvmlError::NoPermission | NvmlError::OperatingSystem => "the GPU is hidden from this user".to_owned(),
        NvmlError::NotFound => "NVML does not know the GPU".to_owned(),
        other => other.to_string(),
    }
}

/// The wrapper's own call refuses a name that is not UTF-8.
fn name(device: &Device) -> Result<String, NvmlError> {
    let call = nvml_sym(device.nvml().lib().nvmlDeviceGetName.as_ref())?;
    let mut name = [0u8; NVML_DEVICE_NAME_V2_BUFFER_SIZE as usize];
    // SAFETY: the handle is live, and the buffer has the length given.
    nvml_try(unsafe { call(device.handle(), name.as_mut_ptr().cast(), NVML_DEVICE_NAME_V2_BUFFER_SIZE) })?;
    Ok(String::from_utf8_lossy(name.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned())
}
