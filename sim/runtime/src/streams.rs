//! Streams, events and graphs, whose handles are the driver's.

use crate::context::ensure;
use crate::errors::{Error, Pointer};
use crate::is_cuda_12;

/// A `cudaGraphExecUpdateResult`.
const TOPOLOGY_CHANGED: usize = 2;

export! {
    fn cudaStreamCreate(stream: usize) { ensure().and_then(|()| driver!(cuStreamCreate @ 2000 (stream, 0u32))) }
    fn cudaEventCreate(event: usize) { ensure().and_then(|()| driver!(cuEventCreate @ 2000 (event, 0u32))) }
    fn cudaThreadExchangeStreamCaptureMode(mode: usize) { driver!(cuThreadExchangeStreamCaptureMode @ 10010 (mode)) }
    fn cudaStreamGetCaptureInfo(
        stream: usize, status: usize, id: usize, graph: usize, dependencies: usize, edges: usize, count: usize,
    ) {
        ensure()?;
        if is_cuda_12() {
            return driver!(cuStreamGetCaptureInfo @ 10010 (stream, status, id));
        }
        driver!(cuStreamGetCaptureInfo @ 12030 (stream, status, id, graph, dependencies, edges, count))
    }
    fn cudaDeviceSetGraphMemAttribute() { ensure() }
    // An update may always be refused, and the caller then instantiates the graph again.
    fn cudaGraphExecUpdate(_executable: usize, _graph: usize, result: Pointer<[usize; 3]>) {
        result.put([TOPOLOGY_CHANGED, 0, 0]).and(Err(Error::UPDATE_FAILED))
    }
}

forward! {
    cudaStreamCreateWithFlags(stream, flags) => cuStreamCreate @ 2000;
    cudaStreamCreateWithPriority(stream, flags, priority) => cuStreamCreateWithPriority @ 5050;
    cudaStreamDestroy(stream) => cuStreamDestroy @ 4000;
    cudaStreamQuery(stream) => cuStreamQuery @ 2000;
    cudaStreamSynchronize(stream) => cuStreamSynchronize @ 2000;
    cudaStreamGetFlags(stream, flags) => cuStreamGetFlags @ 5050;
    cudaStreamGetPriority(stream, priority) => cuStreamGetPriority @ 5050;
    cudaStreamGetId(stream, id) => cuStreamGetId @ 12000;
    cudaStreamGetDevice(stream, ordinal) => cuStreamGetDevice @ 12080;
    cudaStreamWaitEvent(stream, event, flags) => cuStreamWaitEvent @ 3020;
    cudaStreamAddCallback(stream, function, data, flags) => cuStreamAddCallback @ 5000;
    cudaLaunchHostFunc(stream, function, data) => cuLaunchHostFunc @ 10000;

    cudaEventCreateWithFlags(event, flags) => cuEventCreate @ 2000;
    cudaIpcGetEventHandle(handle, event) => cuIpcGetEventHandle @ 4010;
    cudaIpcOpenEventHandle(event) => cuIpcOpenEventHandle @ 4010;
    cudaEventDestroy(event) => cuEventDestroy @ 4000;
    cudaEventRecord | cudaEventRecordWithFlags(event, stream) => cuEventRecord @ 2000;
    cudaEventQuery(event) => cuEventQuery @ 2000;
    cudaEventSynchronize(event) => cuEventSynchronize @ 2000;
    cudaEventElapsedTime | cudaEventElapsedTime_v2(milliseconds, start, end) => cuEventElapsedTime @ 2000;

    cudaStreamBeginCapture(stream, mode) => cuStreamBeginCapture @ 10010;
    cudaStreamEndCapture(stream, graph) => cuStreamEndCapture @ 10000;
    cudaStreamIsCapturing(stream, status) => cuStreamIsCapturing @ 10000;
    cudaStreamGetCaptureInfo_v2(stream, status, id, graph, dependencies, count) => cuStreamGetCaptureInfo @ 11030;
    cudaGraphInstantiate | cudaGraphInstantiateWithFlags(executable, graph, flags) => cuGraphInstantiateWithFlags @ 11040;
    cudaGraphGetNodes(graph, nodes, count) => cuGraphGetNodes @ 10000;
    cudaGraphLaunch(executable, stream) => cuGraphLaunch @ 10000;
    cudaGraphExecDestroy(executable) => cuGraphExecDestroy @ 10000;
    cudaGraphDestroy(graph) => cuGraphDestroy @ 10000;
}
