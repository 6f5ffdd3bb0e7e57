//! What NVIDIA's management library says about the machine's GPUs. It is loaded at run time.

mod card;
mod host_memory;
mod links;
mod processes;

use std::path::Path;

use anyhow::{Context, Result, anyhow};
pub use card::{Card, Sharing};
use gpualloc_report::Uuid;
use host_memory::HostMemory;
pub use links::LinkTotals;
use nvml_wrapper::Device;
use nvml_wrapper::bitmasks::InitFlags;
use nvml_wrapper::error::NvmlError;
pub use processes::{GpuProcess, total_bytes};

use crate::simulate::{Machine, TRY_SIMULATE};

pub struct Nvml(nvml_wrapper::Nvml, HostMemory);

impl Nvml {
    /// Loads `library`, or the machine's own.
    pub fn open(library: Option<&Path>) -> Result<Self> {
        let load = |flags| {
            let mut builder = nvml_wrapper::Nvml::builder();
            if let Some(path) = library {
                builder.lib_path(path.as_os_str());
            }
            builder.flags(flags).init()
        };
        // A plain start attaches every card, so one that is broken would hide the others.
        let loaded = load(InitFlags::empty()).or_else(|error| load(InitFlags::NO_ATTACH).map_err(|_| error));
        loaded.map(|nvml| Self(nvml, HostMemory::behind(library))).map_err(|error| match (error, library) {
            (error, Some(path)) => anyhow!("cannot use {}: {error}", path.display()),
            (NvmlError::LibloadingError(_), None) => {
                anyhow!("no NVIDIA driver was found (libnvidia-ml.so.1 cannot be loaded); {TRY_SIMULATE}")
            }
            (NvmlError::LibRmVersionMismatch, None) => {
                anyhow!("the NVIDIA driver that is running is not the one installed; a reboot usually fixes that")
            }
            (error, None) => anyhow!("the NVIDIA driver does not answer ({error}); see whether nvidia-smi works"),
        })
    }

    /// The NVML of a simulated machine, or of the real one.
    pub fn of(machine: Option<&Machine>) -> Result<Self> {
        Self::open(machine.map(Machine::nvml_path))
    }

    /// One card or MIG slice.
    pub fn card(&self, uuid: &Uuid) -> Result<Card> {
        let device = self.device(uuid).map_err(|error| anyhow!("cannot read {uuid}: {}", card::explain(&error)))?;
        let index = if uuid.0.starts_with("MIG-") {
            device.mig_parent_device().and_then(|parent| parent.index())
        } else {
            device.index()
        };
        let card = Card::read(&device, index.ok(), self.1);
        card.error.as_ref().map_or(Ok(()), |error| Err(anyhow!("cannot read {uuid}: {error}")))?;
        Ok(card)
    }

    /// Every card in NVML's order, each followed by its MIG slices. One that cannot be read has its `error` set.
    pub fn cards(&self) -> Result<Vec<Card>> {
        let mut cards = Vec::new();
        for index in 0..self.0.device_count().context("NVML cannot count the GPUs")? {
            match self.0.device_by_index(index) {
                Ok(device) => cards.extend(with_slices(&device, index, self.1)),
                Err(error) => cards.push(Card::unreadable(Some(index), &error)),
            }
        }
        Ok(cards)
    }

    /// Cheaper than reading the whole card. None if NVML will not list them.
    pub fn processes(&self, uuid: &Uuid) -> Option<Vec<GpuProcess>> {
        processes::read(&self.device(uuid).ok()?).ok()
    }

    /// Cheaper than reading the whole card.
    pub fn used_bytes(&self, uuid: &Uuid) -> Option<u64> {
        match card::memory(&self.device(uuid).ok()?) {
            Ok([_, used, ..]) => used,
            Err(NvmlError::NotSupported) => self.card(uuid).ok()?.used_bytes,
            Err(_) => None,
        }
    }

    /// The share of the last sampling period in which a kernel ran.
    pub fn utilization_percent(&self, uuid: &Uuid) -> Option<u32> {
        Some(self.device(uuid).ok()?.utilization_rates().ok()?.gpu)
    }

    /// The running totals of each NVLink.
    pub fn links(&self, uuid: &Uuid) -> Vec<LinkTotals> {
        self.device(uuid).map(|device| links::read(&device)).unwrap_or_default()
    }

    fn device(&self, uuid: &Uuid) -> Result<Device<'_>, NvmlError> {
        self.0.device_by_uuid(uuid.0.as_str())
    }
}

fn with_slices(device: &Device, index: u32, host: HostMemory) -> Vec<Card> {
    let mut cards = vec![Card::read(device, Some(index), host)];
    if device.mig_mode().is_ok_and(|mode| mode.current != 0) {
        cards[0].sharing = Sharing::Sliced;
        for slice in 0..device.mig_device_count().unwrap_or(0) {
            // A card's slices are not numbered consecutively, so every number is tried.
            if let Ok(device) = device.mig_device_by_index(slice) {
                cards.push(Card { slice: Some(slice), ..Card::read(&device, Some(index), host) });
            }
        }
    }
    cards
}
