//! What is the same for each run of an executable. It is asked at the first run that has results.

use alloc::vec::Vec;

use gpualloc_account::heap;

use super::origin::Name;
use super::pjrt::Api;

pub struct Executable {
    pub name: Name,
    /// On each of its devices.
    pub temporary_bytes: u64,
    /// Whether it can take over the memory of an argument.
    pub may_donate: bool,
    pub devices: Vec<u64>,
    /// Each result's size on a device, which is 0 if it lies in host memory.
    pub result_bytes: Vec<u64>,
    /// That run gave errors in place of results, so the next one must be asked again.
    pub has_failed: bool,
}

impl Executable {
    /// `result` gives a buffer that the run has made, by its position. None if the plugin does not tell enough.
    pub fn learn(api: Api, loaded: u64, result: impl Fn(usize) -> u64) -> Option<Self> {
        api.with_program(loaded, |program| {
            let sizes = program.sizes();
            let results = heap::collect((0..program.results()?).map(|index| api.device_bytes(result(index))))?;
            Some(Self {
                name: Name::new(program.name().unwrap_or(b"a computation"))?,
                temporary_bytes: sizes.map_or(0, |sizes| sizes.temporary_bytes),
                may_donate: sizes.is_none_or(|sizes| sizes.aliased_bytes != 0),
                devices: heap::collect(program.devices()?.iter().copied())?,
                result_bytes: heap::collect(results.iter().map(|bytes| bytes.unwrap_or(0)))?,
                has_failed: results.contains(&None),
            })
        })
    }
}
