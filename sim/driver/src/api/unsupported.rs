//! Calls that clients need to find, and that have no meaning here.

use crate::abi::Error;

export! {
    // NVIDIA's own runtime stops here, since it needs the driver's private tables.
    fn cuGetExportTable @ 3000 () { Err(Error::NotSupported) }

    fn cuLinkCreate_v2 @ 6050 | cuLinkAddData_v2 @ 6050 | cuLinkAddFile_v2 @ 6050 | cuLinkComplete @ 5050
        | cuLinkDestroy @ 5050 | cuArrayGetMemoryRequirements @ 11060 | cuExternalMemoryGetMappedMipmappedArray @ 10000
        | cuIpcGetEventHandle @ 4010 | cuIpcOpenEventHandle @ 4010 | cuTensorMapEncodeTiled @ 12000 ()
    {
        Err(Error::NotSupported)
    }
}
