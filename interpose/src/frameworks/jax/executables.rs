//! What is the same for each run of an executable. It is asked once, at the first.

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
}

impl Executable {
    /// `result` gives a buffer that the run has made, by its position. None if the plugin does not tell enough.
    pub fn learn(api: Api, loaded: u64, result: impl Fn(usize) -> u64) -> Option<Self> {
        api.with_program(loaded, |program| {
            let sizes = program.sizes();
            let results = (0..program.results()?).map(|index| api.device_bytes(result(index)).unwrap_or(0));
            Some(Self {
                name: Name::new(program.name().unwrap_or(b"a computation"))?,
                temporary_bytes: sizes.map_or(0, |sizes| sizes.temporary_bytes),
                may_donate: sizes.is_none_or(|sizes| sizes.aliased_bytes != 0),
                devices: heap::collect(program.devices()?.iter().copied())?,
                result_bytes: heap::collect(results)?,
            })
        })
    }
}
