//! NVML's calls as safe functions. An old driver lacks some of them, which is an error like any other.

use std::ffi::{CString, OsStr, c_char};
use std::ptr::null_mut;

use nvml_wrapper_sys::bindings::{self as sys, NvmlLib, nvmlDevice_t, nvmlReturn_t};

use super::error::{Error, check};

/// Calls a function that takes these arguments and then a pointer to its answer, and gives the answer.
macro_rules! ask {
    ($library:expr, $function:ident($($argument:expr),*), $blank:expr) => {
        found(&$library.$function).and_then(|function| {
            let mut answer = $blank;
            // SAFETY: the library is started, a handle is its own, and `answer` is what the function fills.
            check(unsafe { function($($argument,)* &mut answer) }).map(|()| answer)
        })
    };
}

pub fn found<F: Copy>(function: &Result<F, libloading::Error>) -> Result<F, Error> {
    function.as_ref().copied().map_err(|_| Error::FUNCTION_NOT_FOUND)
}

/// NVML writes all ones for a figure that it does not have.
pub fn known(value: u64) -> Option<u64> {
    (value != u64::MAX).then_some(value)
}

/// The library, started.
pub struct Library(NvmlLib);

impl Library {
    /// The outer error is the loader's, and the inner one the driver's.
    pub fn start(path: &OsStr) -> Result<Result<Self, Error>, libloading::Error> {
        // SAFETY: the library's constructors are safe to run.
        let library = unsafe { NvmlLib::new(path) }?;
        // SAFETY: it takes no arguments.
        let attached = found(&library.nvmlInit_v2).and_then(|start| check(unsafe { start() }));
        // A plain start attaches every card, so one that is broken would hide the others.
        let started = attached.or_else(|error| {
            // SAFETY: the flag is one of the header's.
            let code = found(&library.nvmlInitWithFlags).map(|start| unsafe { start(sys::NVML_INIT_FLAG_NO_ATTACH) });
            code.and_then(check).map_err(|_| error)
        });
        Ok(started.map(|()| Self(library)))
    }

    pub fn device_count(&self) -> Result<u32, Error> {
        ask!(self.0, nvmlDeviceGetCount_v2(), 0)
    }

    pub fn device_by_index(&self, index: u32) -> Result<Device<'_>, Error> {
        let handle = ask!(self.0, nvmlDeviceGetHandleByIndex_v2(index), null_mut())?;
        Ok(Device { library: &self.0, handle })
    }

    pub fn device_by_uuid(&self, uuid: &str) -> Result<Device<'_>, Error> {
        let uuid = CString::new(uuid).map_err(|_| Error::NOT_FOUND)?;
        let handle = ask!(self.0, nvmlDeviceGetHandleByUUID(uuid.as_ptr()), null_mut())?;
        Ok(Device { library: &self.0, handle })
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        // SAFETY: the library was started, and no `Device` outlives it.
        let _ = found(&self.0.nvmlShutdown).map(|shut_down| unsafe { shut_down() });
    }
}

/// A card or a MIG slice. Its handle is live for as long as it is.
pub struct Device<'a> {
    pub library: &'a NvmlLib,
    pub handle: nvmlDevice_t,
}

impl Device<'_> {
    pub fn index(&self) -> Result<u32, Error> {
        ask!(self.library, nvmlDeviceGetIndex(self.handle), 0)
    }

    pub fn uuid(&self) -> Result<String, Error> {
        self.text(found(&self.library.nvmlDeviceGetUUID)?, sys::NVML_DEVICE_UUID_V2_BUFFER_SIZE)
    }

    pub fn name(&self) -> Result<String, Error> {
        self.text(found(&self.library.nvmlDeviceGetName)?, sys::NVML_DEVICE_NAME_V2_BUFFER_SIZE)
    }

    pub fn compute_mode(&self) -> Result<sys::nvmlComputeMode_t, Error> {
        ask!(self.library, nvmlDeviceGetComputeMode(self.handle), 0)
    }

    pub fn utilization_percent(&self) -> Result<u32, Error> {
        let blank = sys::nvmlUtilization_t { gpu: 0, memory: 0 };
        Ok(ask!(self.library, nvmlDeviceGetUtilizationRates(self.handle), blank)?.gpu)
    }

    /// Total, used, free and reserved bytes.
    pub fn memory(&self) -> Result<[Option<u64>; 4], Error> {
        // The caller says which form it has room for: the structure's size, with the version in the top byte.
        let version = size_of::<sys::nvmlMemory_v2_t>() as u32 | 2 << 24;
        let blank = sys::nvmlMemory_v2_t { version, total: 0, reserved: 0, free: 0, used: 0 };
        match ask!(self.library, nvmlDeviceGetMemoryInfo_v2(self.handle), blank) {
            // Drivers before 510 have only the first form, which counts reserved memory as used.
            Err(Error::FUNCTION_NOT_FOUND) => {
                let blank = sys::nvmlMemory_t { total: 0, free: 0, used: 0 };
                let memory = ask!(self.library, nvmlDeviceGetMemoryInfo(self.handle), blank)?;
                Ok([memory.total, memory.used, memory.free, u64::MAX].map(known))
            }
            answer => answer.map(|memory| [memory.total, memory.used, memory.free, memory.reserved].map(known)),
        }
    }

    pub fn is_sliced(&self) -> bool {
        let mut current = 0;
        ask!(self.library, nvmlDeviceGetMigMode(self.handle, &mut current), 0).is_ok() && current != 0
    }

    pub fn most_slices(&self) -> Result<u32, Error> {
        ask!(self.library, nvmlDeviceGetMaxMigDeviceCount(self.handle), 0)
    }

    pub fn slice(&self, number: u32) -> Result<Self, Error> {
        let handle = ask!(self.library, nvmlDeviceGetMigDeviceHandleByIndex(self.handle, number), null_mut())?;
        Ok(Self { handle, ..*self })
    }

    /// The card of which this is a slice.
    pub fn parent(&self) -> Result<Self, Error> {
        let handle = ask!(self.library, nvmlDeviceGetDeviceHandleFromMigDeviceHandle(self.handle), null_mut())?;
        Ok(Self { handle, ..*self })
    }

    fn text(&self, function: ReadText, most_bytes: u32) -> Result<String, Error> {
        let mut text = vec![0u8; most_bytes as usize];
        // SAFETY: the handle is live, and the buffer has the length given.
        check(unsafe { function(self.handle, text.as_mut_ptr().cast(), most_bytes) })?;
        Ok(String::from_utf8_lossy(text.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned())
    }
}

type ReadText = unsafe extern "C" fn(nvmlDevice_t, *mut c_char, u32) -> nvmlReturn_t;
