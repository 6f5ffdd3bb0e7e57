//! Figures for a card whose memory is the host's, such as a DGX Spark's, for which NVML has none.

use std::path::Path;

use nvml_wrapper::Device;
use nvml_wrapper_sys::bindings::{
    nvmlDeviceAddressingMode_t, nvmlDeviceAddressingModeType_t_NVML_DEVICE_ADDRESSING_MODE_ATS as ONE_PAGE_TABLE,
};
use procfs::{Current, Meminfo};

use crate::simulate::Shape;

#[derive(Clone, Copy)]
pub enum HostMemory {
    Real,
    Simulated { total_bytes: u64, offered_bytes: u64 },
}

impl HostMemory {
    /// A simulated NVML lies in its machine's folder.
    pub fn behind(library: Option<&Path>) -> Self {
        let shape = library.and_then(|path| Shape::of_folder_name(path.parent()?.file_name()?.to_str()?));
        shape.map_or(Self::Real, |Shape { card, .. }| Self::Simulated {
            total_bytes: card.board_bytes,
            offered_bytes: card.total_bytes,
        })
    }

    /// Total, used, free and reserved. `used_bytes` is what the card's processes hold, and reserved is the host's own.
    pub fn figures(self, used_bytes: Option<u64>) -> [Option<u64>; 4] {
        let (total, free) = match self {
            Self::Real => Meminfo::current().map_or((None, None), |host| (Some(host.mem_total), host.mem_available)),
            Self::Simulated { total_bytes, offered_bytes } => {
                (Some(total_bytes), used_bytes.map(|used| offered_bytes.saturating_sub(used)))
            }
        };
        let taken = total.zip(free).map(|(total, free)| total.saturating_sub(free));
        [total, used_bytes.or(taken), free, taken.zip(used_bytes).map(|(taken, used)| taken.saturating_sub(used))]
    }
}

/// Whether the card uses the processor's page tables. One that also has no memory of its own lives in the host's.
pub fn is_reached_by(device: &Device) -> bool {
    let Ok(call) = device.nvml().lib().nvmlDeviceGetAddressingMode.as_ref() else { return false };
    let mut mode =
        nvmlDeviceAddressingMode_t { version: 1 << 24 | size_of::<nvmlDeviceAddressingMode_t>() as u32, value: 0 };
    // SAFETY: the handle is live, and `mode` is the structure that the call fills.
    unsafe { call(device.handle(), &mut mode) == 0 && mode.value == ONE_PAGE_TABLE }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_real_figures_are_the_kernels_and_add_up() {
        let [total, used, free, reserved] = HostMemory::Real.figures(Some(4096)).map(Option::unwrap);
        // SAFETY: it has no precondition.
        let pages = |name| u64::try_from(unsafe { libc::sysconf(name) }).unwrap();
        assert_eq!(total, pages(libc::_SC_PHYS_PAGES) * pages(libc::_SC_PAGESIZE));
        assert_eq!((used, used + free + reserved), (4096, total));
    }
}
