//! The part of PJRT's C API that reads a JAX plugin's memory figures. Within major version 0 fields are only appended.

use core::mem::transmute;
use core::slice;

use gpualloc_account::Ordinal;

/// Words of the table.
pub const ERROR_DESTROY: usize = 40 / 8;
pub const ERROR_MESSAGE: usize = 48 / 8;
pub const CLIENT_CREATE: usize = 120 / 8;
pub const CLIENT_DESTROY: usize = 128 / 8;
const ADDRESSABLE_DEVICES: usize = 168 / 8;
const LOCAL_HARDWARE_ID: usize = 288 / 8;
const MEMORY_STATS: usize = 312 / 8;
pub const CLEAR_MEMORY_STATS: usize = 1120 / 8;
const VERSION: usize = 32 / 8;

/// Words of an argument block, which starts with its size and an extension.
pub const OBJECT: usize = 2;
/// Followed by its length.
pub const MESSAGE: usize = 3;
pub const CREATED_CLIENT: usize = 64 / 8;

/// A block that is too small is refused, and they have grown over time.
type Arguments = [u64; 64];

/// A plugin's table of functions. Each takes an argument block, and gives an error or null.
#[derive(Clone, Copy)]
pub struct Api(pub &'static [usize]);

pub struct Stats {
    pub live_bytes: u64,
    pub peak_bytes: u64,
    pub allocs: u64,
    pub limit_bytes: Option<u64>,
    pub pool_bytes: Option<u64>,
}

impl Api {
    /// None for a version whose layout is not known.
    ///
    /// # Safety
    /// `table` must come from a plugin's `GetPjrtApi`.
    pub unsafe fn new(table: *const usize) -> Option<Self> {
        // SAFETY: it starts with its size in bytes.
        let words = unsafe { slice::from_raw_parts(table, *table.as_ref()? / 8) };
        (words.len() > MEMORY_STATS && *words.get(VERSION)? as u32 == 0).then_some(Self(words))
    }

    /// # Safety
    /// `arguments` must suit the function.
    pub unsafe fn call(self, function: usize, arguments: *mut u64) -> usize {
        let function = self.0.get(function).filter(|&&address| address != 0);
        // SAFETY: all have this signature.
        function
            .map_or(0, |&address| unsafe { transmute::<usize, extern "C" fn(*mut u64) -> usize>(address)(arguments) })
    }

    fn ask(self, function: usize, object: u64) -> Option<Arguments> {
        let block = |object| {
            core::array::from_fn(|word| match word {
                0 => size_of::<Arguments>() as u64,
                OBJECT => object,
                _ => 0,
            })
        };
        let mut arguments: Arguments = block(object);
        // SAFETY: these functions take one object, and write their results after it.
        unsafe {
            let error = self.call(function, arguments.as_mut_ptr());
            if error != 0 {
                self.call(ERROR_DESTROY, block(error as u64).as_mut_ptr());
            }
            (error == 0).then_some(arguments)
        }
    }

    pub fn devices(self, client: u64) -> impl Iterator<Item = (u64, Ordinal)> {
        let [.., list, count] =
            self.ask(ADDRESSABLE_DEVICES, client).and_then(|all| all.first_chunk::<5>().copied()).unwrap_or_default();
        (0..count as usize).filter_map(move |index| {
            // SAFETY: the client owns a list of that many.
            let device = unsafe { *(list as *const u64).add(index) };
            Some((device, Ordinal(self.ask(LOCAL_HARDWARE_ID, device)?[3] as u32)))
        })
    }

    /// None if the allocator keeps no figures.
    pub fn stats(self, device: u64) -> Option<Stats> {
        let answer = self.ask(MEMORY_STATS, device)?;
        // Each figure but the first is followed by whether it is set.
        let optional =
            |byte: usize| answer.get(byte / 8 + 1).filter(|&&set| set as u8 != 0).and(answer.get(byte / 8)).copied();
        Some(Stats {
            live_bytes: answer[3],
            peak_bytes: optional(32)?,
            allocs: optional(48).unwrap_or(0),
            limit_bytes: optional(80),
            pool_bytes: optional(160),
        })
    }
}

/// The request that an error message says could not be met, and the device if it names one. Newer versions round the
/// size to four digits.
pub fn refused_request(message: &[u8]) -> Option<(u64, Option<Ordinal>)> {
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
