//! What monitors ask for, and a simulated card does not have.

use crate::abi::Error;
use crate::session::Handle;

macro_rules! unsupported {
    ($($name:ident)*) => {
        export! {$(fn $name(device: Handle) { device.open().and(Err(Error::NotSupported)) })*}
    };
}

unsupported! {
    nvmlDeviceGetBAR1MemoryInfo nvmlDeviceGetBrand nvmlDeviceGetClockInfo nvmlDeviceGetCurrentClocksThrottleReasons
    nvmlDeviceGetDecoderUtilization nvmlDeviceGetDisplayActive nvmlDeviceGetDisplayMode nvmlDeviceGetDriverModel
    nvmlDeviceGetDriverModel_v2 nvmlDeviceGetEccMode nvmlDeviceGetEncoderUtilization nvmlDeviceGetEnforcedPowerLimit
    nvmlDeviceGetFanSpeed nvmlDeviceGetMaxClockInfo nvmlDeviceGetNvLinkCapability nvmlDeviceGetNvLinkRemoteDeviceType
    nvmlDeviceGetNvLinkRemotePciInfo_v2 nvmlDeviceGetNvLinkVersion nvmlDeviceGetPcieThroughput
    nvmlDeviceGetPerformanceState nvmlDeviceGetPersistenceMode nvmlDeviceGetPlatformInfo
    nvmlDeviceGetPowerManagementLimit nvmlDeviceGetPowerUsage nvmlDeviceGetProcessUtilization nvmlDeviceGetSerial
    nvmlDeviceGetTemperature nvmlDeviceGetTemperatureV nvmlDeviceGetTotalEccErrors nvmlDeviceGetTotalEnergyConsumption
}
