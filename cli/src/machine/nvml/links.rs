//! NVLink traffic, from field values. The wrapper's query cannot name a link, so this makes the call itself.

use nvml_wrapper::Device;
use nvml_wrapper::error::nvml_try;
use nvml_wrapper_sys::bindings::field_id::{
    NVML_FI_DEV_NVLINK_LINK_COUNT, NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX, NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX,
};
use nvml_wrapper_sys::bindings::{
    nvmlFieldValue_t, nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT as UNSIGNED_INT,
    nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG as UNSIGNED_LONG,
    nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG_LONG as UNSIGNED_LONG_LONG,
};

use super::processes::known;

/// Well above the 36 that the header allows.
const MOST_LINKS: u64 = 256;

/// What one link has carried since the driver started, without protocol overhead.
#[derive(Clone, Copy, Debug)]
pub struct LinkTotals {
    pub link: u32,
    received: Option<Sample>,
    sent: Option<Sample>,
}

#[derive(Clone, Copy, Debug)]
struct Sample {
    value: u64,
    at_us: i64,
}

impl LinkTotals {
    /// Bytes a second received and sent. A counter that was reset in between gives none.
    pub fn rates_since(&self, earlier: &Self) -> [Option<u64>; 2] {
        [(earlier.received, self.received), (earlier.sent, self.sent)].map(|(earlier, later)| {
            let (earlier, later) = (earlier?, later?);
            let kib = later.value.checked_sub(earlier.value)?;
            let elapsed_us = later.at_us.checked_sub(earlier.at_us).filter(|&elapsed| elapsed > 0)?;
            Some((kib as f64 * 1024.0 * 1e6 / elapsed_us as f64).round() as u64)
        })
    }
}

pub(super) fn read(device: &Device) -> Vec<LinkTotals> {
    let [count] = query(device, [NVML_FI_DEV_NVLINK_LINK_COUNT], 0);
    let totals = |link| {
        let fields = [NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX, NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX];
        let [received, sent] = query(device, fields, link);
        LinkTotals { link, received, sent }
    };
    (0..count.map_or(0, |count| count.value.min(MOST_LINKS) as u32)).map(totals).collect()
}

fn query<const N: usize>(device: &Device, fields: [u32; N], link: u32) -> [Option<Sample>; N] {
    // SAFETY: it is plain data.
    let mut values = fields.map(|id| nvmlFieldValue_t { fieldId: id, scopeId: link, ..unsafe { std::mem::zeroed() } });
    let answered = device.nvml().lib().nvmlDeviceGetFieldValues.as_ref().is_ok_and(|call| {
        // SAFETY: the handle is live, and the array has `N` entries.
        nvml_try(unsafe { call(device.handle(), N as i32, values.as_mut_ptr()) }).is_ok()
    });
    values.map(|field| if answered { sample(&field) } else { None })
}

fn sample(field: &nvmlFieldValue_t) -> Option<Sample> {
    nvml_try(field.nvmlReturn).ok()?;
    // SAFETY: all eight bytes were initialised, and any bits are a number.
    let bits = unsafe { field.value.ullVal };
    let value = match field.valueType {
        UNSIGNED_INT => u64::from(bits as u32),
        UNSIGNED_LONG | UNSIGNED_LONG_LONG => known(bits)?,
        _ => return None,
    };
    Some(Sample { value, at_us: field.timestamp })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_the_difference_in_kib_over_the_drivers_own_clock() {
        let at = |at_us, received, sent| LinkTotals {
            link: 0,
            received: Some(Sample { value: received, at_us }),
            sent: Some(Sample { value: sent, at_us }),
        };
        assert_eq!(at(1_500_000, 103, 7).rates_since(&at(1_000_000, 100, 9)), [Some(6 * 1024), None]);
        assert_eq!(at(5, 2, 2).rates_since(&at(5, 1, 1)), [None, None]);
    }
}
