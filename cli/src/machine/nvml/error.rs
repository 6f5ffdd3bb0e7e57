//! NVML's error codes, and what each means to a user.

use std::fmt;

use nvml_wrapper_sys::bindings::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Error(nvmlReturn_t);

impl Error {
    pub const FUNCTION_NOT_FOUND: Self = Self(nvmlReturn_enum_NVML_ERROR_FUNCTION_NOT_FOUND);
    pub const INSUFFICIENT_SIZE: Self = Self(nvmlReturn_enum_NVML_ERROR_INSUFFICIENT_SIZE);
    pub const NO_PERMISSION: Self = Self(nvmlReturn_enum_NVML_ERROR_NO_PERMISSION);
    pub const NOT_FOUND: Self = Self(nvmlReturn_enum_NVML_ERROR_NOT_FOUND);
    pub const NOT_SUPPORTED: Self = Self(nvmlReturn_enum_NVML_ERROR_NOT_SUPPORTED);
    pub const VERSION_MISMATCH: Self = Self(nvmlReturn_enum_NVML_ERROR_LIB_RM_VERSION_MISMATCH);
}

pub fn check(code: nvmlReturn_t) -> Result<(), Error> {
    if code == nvmlReturn_enum_NVML_SUCCESS { Ok(()) } else { Err(Error(code)) }
}

impl fmt::Display for Error {
    #[expect(non_upper_case_globals, reason = "the names are generated from NVIDIA's header")]
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self.0 {
            nvmlReturn_enum_NVML_ERROR_GPU_IS_LOST => "the GPU is lost (it fell off the bus)",
            nvmlReturn_enum_NVML_ERROR_NO_PERMISSION | nvmlReturn_enum_NVML_ERROR_OPERATING_SYSTEM => {
                "the GPU is hidden from this user"
            }
            nvmlReturn_enum_NVML_ERROR_NOT_FOUND => "NVML does not know the GPU",
            nvmlReturn_enum_NVML_ERROR_DRIVER_NOT_LOADED => "NVIDIA driver is not loaded",
            nvmlReturn_enum_NVML_ERROR_LIB_RM_VERSION_MISMATCH => "the driver and its library differ in version",
            nvmlReturn_enum_NVML_ERROR_FUNCTION_NOT_FOUND => "the library lacks a function",
            nvmlReturn_enum_NVML_ERROR_NOT_SUPPORTED => "the GPU does not support the request",
            nvmlReturn_enum_NVML_ERROR_INSUFFICIENT_POWER => "a power cable of the GPU is loose",
            nvmlReturn_enum_NVML_ERROR_IRQ_ISSUE => "the GPU has trouble with its interrupts",
            nvmlReturn_enum_NVML_ERROR_CORRUPTED_INFOROM => "the GPU's infoROM is damaged",
            nvmlReturn_enum_NVML_ERROR_RESET_REQUIRED => "the GPU needs a reset",
            nvmlReturn_enum_NVML_ERROR_TIMEOUT => "the driver took too long",
            nvmlReturn_enum_NVML_ERROR_MEMORY => "the driver is out of memory",
            nvmlReturn_enum_NVML_ERROR_UNKNOWN => "the driver had an error of its own",
            code => return write!(formatter, "NVML gave error {code}"),
        })
    }
}

impl std::error::Error for Error {}
