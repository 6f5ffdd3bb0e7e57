//! Device memory, through the simulated driver.

use std::ptr;

use gpualloc_sim_machine::{call_driver, note};

use crate::errors::{Error, Outcome};

/// What a buffer holds. It has no bytes if none of them is known.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Values {
    pub bytes: Vec<u8>,
    /// False if they come from results that no kernel computed.
    pub exact: bool,
}

impl Values {
    pub fn read(address: u64, length: usize) -> Self {
        let mut bytes = vec![0; length];
        let exact = call_driver!(gpualloc_sim_read(address, bytes.as_mut_ptr(), length)) == 1;
        if exact || bytes.iter().any(|&byte| byte != 0) { Self { bytes, exact } } else { Self::default() }
    }

    pub fn write(&self, address: u64, length: usize) {
        let fits = self.bytes.len() == length;
        let data = if fits { self.bytes.as_ptr() } else { ptr::null() };
        call_driver!(gpualloc_sim_write(address, data, length, i32::from(self.exact)));
    }
}

/// The thread's device, which is the first until the thread has chosen one.
pub fn current() -> i32 {
    let mut ordinal = 0;
    call_driver!(cuInit(0u32));
    call_driver!(cuCtxGetDevice(&raw mut ordinal));
    ordinal
}

fn in_context(ordinal: i32, action: impl FnOnce() -> u32) -> Outcome {
    let mut context = 0usize;
    if call_driver!(cuDevicePrimaryCtxRetain(&raw mut context, ordinal)) != 0 {
        return Err(Error::OutOfMemory);
    }
    // The context stays retained, as it does once NCCL's own runtime has used it.
    call_driver!(cuCtxPushCurrent_v2(context));
    let code = action();
    call_driver!(cuCtxPopCurrent_v2(&raw mut context));
    if code == 0 { Ok(()) } else { Err(Error::OutOfMemory) }
}

pub fn allocate(ordinal: i32, bytes: u64) -> Outcome<u64> {
    let mut address = 0u64;
    in_context(ordinal, || call_driver!(cuMemAlloc_v2(&raw mut address, bytes))).map(|()| address)
}

pub fn free(ordinal: i32, address: u64) {
    let _ = in_context(ordinal, || call_driver!(cuMemFree_v2(address)));
}

/// Takes a communicator's own buffers, as measured on four A100s with NVLink. A small card gives a 16th of itself.
pub fn allocate_buffers(ordinal: i32, ranks: usize) -> Outcome<Option<u64>> {
    let estimate_bytes: u64 = match ranks {
        1 => return Ok(None),
        2 => 544 << 20,
        _ => 688 << 20,
    };
    let mut total_bytes = 0u64;
    call_driver!(cuDeviceTotalMem_v2(&raw mut total_bytes, ordinal));
    note(c"nccl");
    allocate(ordinal, estimate_bytes.min(total_bytes / 16)).map(Some)
}
