//! Pools that report their own blocks, each under a name that becomes a layer.

use core::ffi::CStr;

use gpualloc_account::{Booking, Key, Ordinal, Tracker};
use gpualloc_model::{Layer, MOST_NAME_BYTES};
use gpualloc_stats::layout::Note;

use crate::call::Call;
use crate::process;

/// With no address, it only names the pool.
pub fn allocated(call: &Call, name: &CStr, device: i32, address: u64, bytes: u64) {
    process::count(|tracker| {
        let Some(layer) = layer(tracker, name).filter(|_| address != 0) else { return Some(()) };
        let booking = Booking::on(Ordinal(device.try_into().ok()?), layer);
        tracker.allocated(call, Key::in_pool(layer, address), bytes, booking)
    });
}

/// An address is of one device, so that is not needed.
pub fn freed(name: &CStr, address: u64) {
    process::update(|tracker| {
        layer(tracker, name).map_or(Some(()), |layer| tracker.released(Key::in_pool(layer, address)))
    });
}

fn layer(tracker: &Tracker, name: &CStr) -> Option<Layer> {
    let mut room = [0; MOST_NAME_BYTES + 2];
    room.iter_mut()
        .zip(name.to_bytes().iter().take(MOST_NAME_BYTES + 1))
        .for_each(|(to, from)| *to = from.to_ascii_lowercase());
    let lower = CStr::from_bytes_until_nul(&room).ok()?;
    let layer = lower.to_str().is_ok_and(Layer::is_free_name).then(|| tracker.process.name_pool(lower)).flatten();
    if layer.is_none() {
        tracker.process.stats.note(Note::RefusedPool, Some(lower.to_bytes()));
    }
    layer
}
