//! Running out of the pool makes no driver call fail, so it shows only when JAX reads the error.

use core::ptr;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use gpualloc_account::map::mix;
use gpualloc_account::{Booking, Ordinal, Tracker};
use gpualloc_model::Layer;

use super::clients::{Clients, poll};
use super::pjrt::{self, Api};
use crate::call::Call;
use crate::keepers::Trigger;
use crate::process::{self, PerProcess};

static LAST_REFUSAL: PerProcess<AtomicU64> = PerProcess::new();

pub unsafe extern "C" fn error_message(arguments: *mut u64) -> usize {
    // SAFETY: JAX's own arguments, in which the call leaves a message that lasts as long as the error.
    let (result, message) = unsafe {
        let result = Api::forward(pjrt::ERROR_MESSAGE, arguments);
        let [start, length] = *arguments.add(pjrt::MESSAGE).cast::<[usize; 2]>();
        (result, ptr::slice_from_raw_parts(start as *const u8, length).as_ref())
    };
    if let Some((bytes, device)) = message.and_then(refused_request) {
        poll();
        process::update(|tracker| record(tracker, bytes, device));
        process::observe(|tracker| super::keepers::search_later(tracker, Trigger::Failure));
    }
    result
}

fn record(tracker: &Tracker, bytes: u64, named: Option<Ordinal>) -> Option<()> {
    let api = Api::real()?;
    // If the message names no device, it is taken to be the one that has been fullest.
    let Some((ordinal, stats)) = Clients::with(tracker, |state| state.fullest(api, named)) else { return Some(()) };
    // Each output of a computation that failed repeats its error.
    let identity = mix(bytes, stats.allocs);
    if LAST_REFUSAL.of(tracker)?.swap(identity, SeqCst) == identity {
        return Some(());
    }
    let booking = Booking { pool_bytes: stats.pool_bytes, ..Booking::on(ordinal, Layer::Jax) };
    tracker.set_limit(booking, stats.limit_bytes.unwrap_or(0))?;
    tracker.failed(&Call::WITHOUT_CALLER, bytes, booking, false)
}

/// The request that an error message says could not be met, and the device if it names one. Newer versions round the
/// size to four digits.
fn refused_request(message: &[u8]) -> Option<(u64, Option<Ordinal>)> {
    let message = message.utf8_chunks().next()?.valid();
    let (_, rest) = message.split_once("Out of memory while trying to allocate ")?;
    let (whole, rest) = leading_number(rest)?;
    let (hundredths, rest) = rest.strip_prefix('.').and_then(leading_number).unwrap_or((0, rest));
    let power =
        ["KiB", "MiB", "GiB", "TiB", "PiB"].iter().position(|unit| rest.starts_with(unit)).map_or(0, |at| at + 1);
    let bytes = ((u128::from(whole) * 100 + u128::from(hundredths)) << (10 * power)) / 100;
    let device = rest.split_once(" on device ").and_then(|(_, rest)| leading_number(rest));
    Some((bytes.try_into().ok()?, device.map(|(number, _)| Ordinal(number as u32))))
}

fn leading_number(text: &str) -> Option<(u64, &str)> {
    let rest = text.trim_start_matches(|character: char| character.is_ascii_digit());
    Some((text.strip_suffix(rest)?.parse().ok()?, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_wording_of_a_refusal_gives_its_size() {
        let read =
            |rest: &str| refused_request(std::format!("Out of memory while trying to allocate {rest}").as_bytes());
        assert_eq!(read("12889096192 bytes."), Some((12_889_096_192, None)));
        assert_eq!(read("1.50GiB. [executable_name='f']"), Some((3 << 29, None)));
        assert_eq!(read("512B with allocator GPU_1_bfc on device 1."), Some((512, Some(Ordinal(1)))));
        assert_eq!([read("a lot"), refused_request(b"shapes differ")], [None, None]);
    }
}
