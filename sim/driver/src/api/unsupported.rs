//! Calls that clients need to find, and that have no meaning here.

use crate::abi::Error;

export! {
    // NVIDIA's own runtime stops here, since it needs the driver's private tables.
    fn cuGetExportTable @ 3000 () { Err(Error::NotSupported) }

    fn cuLinkCreate_v2 @ 6050 | cuLinkAddData_v2 @ 6050 | cuLinkAddFile_v2 @ 6050 | cuLinkComplete @ 5050
        | cuLinkDestroy @ 5050 | cuArrayGetMemoryRequirements @ 11060 | cuExternalMemoryGetMappedMipmappedArray @ 10000
        | cuTensorMapEncodeTiled @ 12000
        | cuDevSmResourceSplitByCount @ 12040 | cuLogsRegisterCallback @ 12090 | cuLogsUnregisterCallback @ 12090
        | cuGraphChildGraphNodeGetGraph @ 10000
        | cuGraphExecUpdate_v2 @ 12000 | cuGraphInstantiateWithParams @ 12000 | cuGraphNodeFindInClone @ 10000
        | cuGraphNodeSetParams @ 12020 | cuGraphRetainUserObject @ 11030 | cuGraphReleaseUserObject @ 11030
        | cuUserObjectCreate @ 11030 | cuUserObjectRelease @ 11030 | cuGraphicsUnmapResources @ 3000
        | cuGraphicsUnregisterResource @ 3000 | cuSurfObjectCreate @ 5000 | cuSurfObjectDestroy @ 5000
        | cuTexObjectCreate @ 5000 | cuTexObjectDestroy @ 5000 ()
    {
        Err(Error::NotSupported)
    }
}
