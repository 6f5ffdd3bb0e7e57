//! Capture and graphs. Only allocation and free nodes do anything.
//!
//! A graph's block is counted from its allocation node to its free, and takes memory from the card at a launch.

use crate::abi::{Error, Location, Outcome, Pointer, Properties, require};
use crate::state::charge::{self, Charge, Kind, Resident};
use crate::state::device::{Device, device, driver};
use crate::state::handles::Handles;
use crate::state::heap::{self, Block, Origin};
use crate::state::{capture, contents, lock, stream};

const ALLOCATION_NODE: u32 = 10;
const FREE_NODE: u32 = 11;
const AUTO_FREE_ON_LAUNCH: u64 = 1;

/// Offsets in `CUDA_MEM_ALLOC_NODE_PARAMS`, and of that structure in `CUgraphNodeParams`.
const SIZE_OFFSET: usize = 104;
const ADDRESS_OFFSET: usize = 112;
const PARAMETERS_OFFSET: usize = 16;

static GRAPHS: Handles<Graph> = Handles::new(7, Error::InvalidValue);
static EXECUTABLES: Handles<(Graph, u64)> = Handles::new(8, Error::InvalidValue);

#[derive(Clone, Default)]
struct Graph {
    nodes: usize,
    /// The allocations that the graph does not free itself.
    lasting: Vec<(u64, &'static Device, u64)>,
}

pub fn add_allocation(graph: usize, location: Location, bytes: u64) -> Outcome<u64> {
    let device = device(location.ordinal()?.ok_or(Error::NotSupported)?)?;
    GRAPHS.with(graph, |_| ()).and(require(bytes > 0)).and(charge::footprint(bytes))?;
    let charge = Some(Charge::new(device, Kind::Graph, bytes));
    let address = Block { charge, ..Block::new(device, Origin::Graph, 0, bytes) }.place_on_device()?;
    GRAPHS.with(graph, |graph| graph.lasting.push((address, device, bytes))).map(|()| address)
}

pub fn add_free(graph: usize, address: u64) -> Outcome {
    GRAPHS.with(graph, |graph| graph.lasting.retain(|allocation| allocation.0 != address))?;
    heap::free(address, |origin| origin == Origin::Graph)
}

pub fn new_node(graph: usize) -> Outcome<usize> {
    GRAPHS.with(graph, |found| {
        found.nodes += 1;
        graph + (found.nodes << 40)
    })
}

fn add_node(node: Pointer<usize>, graph: usize, effect: impl FnOnce() -> Outcome) -> Outcome {
    node.fill(|| effect().and_then(|()| new_node(graph)))
}

fn allocate_by(parameters: Pointer<Properties>, graph: usize) -> Outcome {
    let address = add_allocation(graph, parameters.get()?.location, parameters.field(SIZE_OFFSET).get()?)?;
    parameters.field(ADDRESS_OFFSET).put(address)
}

fn add_any_node(node: Pointer<usize>, graph: usize, parameters: Pointer<u32>) -> Outcome {
    add_node(node, graph, || match parameters.get()? {
        ALLOCATION_NODE => allocate_by(parameters.field(PARAMETERS_OFFSET), graph),
        FREE_NODE => add_free(graph, parameters.field(PARAMETERS_OFFSET).get()?),
        _ => Ok(()),
    })
}

fn instantiate(executable: Pointer<usize>, graph: usize, flags: u64) -> Outcome {
    executable.fill(|| Ok(EXECUTABLES.insert((GRAPHS.get(graph)?, flags))))
}

fn launch((graph, flags): (Graph, u64)) -> Outcome {
    for (address, device, bytes) in graph.lasting {
        if lock(&device.heap).blocks.get(&address).is_some_and(|block| block.resident.is_some()) {
            require(flags & AUTO_FREE_ON_LAUNCH != 0)?;
            continue;
        }
        let resident = Some(Resident::take(device, bytes)?);
        let mut heap = lock(&device.heap);
        heap.blocks.entry(address).or_insert_with(|| Block::new(device, Origin::Graph, 0, bytes)).resident = resident;
    }
    Ok(())
}

fn describe_capture(stream: stream::Stream, status: Pointer<u32>, id: Pointer<usize>) -> Outcome<usize> {
    let state = capture::state(stream)?;
    status.put(status_of(state))?;
    id.offer(state.map_or(0, |state| state.id));
    Ok(state.map_or(0, |state| state.graph))
}

fn status_of(state: Option<capture::State>) -> u32 {
    state.map_or(0, |state| if state.valid { 1 } else { 2 })
}

export! {
    fn cuStreamBeginCapture @ 10000 | cuStreamBeginCapture_ptsz @ 10000 (stream: usize) {
        capture::begin(stream::resolve(stream, PER_THREAD)?, 0, || GRAPHS.insert(Graph::default()))
    }
    fn cuStreamBeginCapture_v2 @ 10010 | cuStreamBeginCapture_v2_ptsz @ 10010 (stream: usize, mode: u32) {
        capture::begin(stream::resolve(stream, PER_THREAD)?, mode, || GRAPHS.insert(Graph::default()))
    }
    fn cuStreamEndCapture @ 10000 | cuStreamEndCapture_ptsz @ 10000 (stream: usize, graph: Pointer<usize>) {
        let state = capture::end(stream::resolve(stream, PER_THREAD)?)?;
        graph.offer(if state.valid { state.graph } else { 0 });
        if state.valid { Ok(()) } else { GRAPHS.remove(state.graph).and(Err(Error::CaptureInvalidated)) }
    }
    fn cuStreamIsCapturing @ 10000 | cuStreamIsCapturing_ptsz @ 10000 (stream: usize, status: Pointer<u32>) {
        status.put(status_of(capture::state(stream::resolve(stream, PER_THREAD)?)?))
    }
    fn cuStreamGetCaptureInfo @ 10010 | cuStreamGetCaptureInfo_ptsz @ 10010 (
        stream: usize, status: Pointer<u32>, id: Pointer<usize>,
    ) {
        describe_capture(stream::resolve(stream, PER_THREAD)?, status, id).map(drop)
    }
    fn cuStreamGetCaptureInfo_v2 @ 11030 | cuStreamGetCaptureInfo_v2_ptsz @ 11030 (
        stream: usize, status: Pointer<u32>, id: Pointer<usize>, graph: Pointer<usize>,
        _dependencies: usize, count: Pointer<usize>,
    ) {
        count.offer(0);
        describe_capture(stream::resolve(stream, PER_THREAD)?, status, id).map(|handle| graph.offer(handle))
    }
    fn cuStreamGetCaptureInfo_v3 @ 12030 | cuStreamGetCaptureInfo_v3_ptsz @ 12030 (
        stream: usize, status: Pointer<u32>, id: Pointer<usize>, graph: Pointer<usize>,
        _dependencies: usize, _edges: usize, count: Pointer<usize>,
    ) {
        count.offer(0);
        describe_capture(stream::resolve(stream, PER_THREAD)?, status, id).map(|handle| graph.offer(handle))
    }
    fn cuThreadExchangeStreamCaptureMode @ 10010 (mode: Pointer<u32>) { mode.put(capture::exchange_mode(mode.get()?)?) }

    fn cuGraphCreate @ 10000 (graph: Pointer<usize>) { graph.fill(|| driver().map(|_| GRAPHS.insert(Graph::default()))) }
    fn cuGraphDestroy @ 10000 (graph: usize) { GRAPHS.remove(graph).map(drop) }
    fn cuGraphGetNodes @ 10000 (graph: usize, _nodes: usize, count: Pointer<usize>) { count.put(GRAPHS.get(graph)?.nodes) }
    fn cuGraphAddMemAllocNode @ 11040 (
        node: Pointer<usize>, graph: usize, _dependencies: usize, _count: usize, parameters: Pointer<Properties>,
    ) {
        add_node(node, graph, || allocate_by(parameters, graph))
    }
    fn cuGraphAddMemFreeNode @ 11040 (node: Pointer<usize>, graph: usize, _dependencies: usize, _count: usize, address: u64) {
        add_node(node, graph, || add_free(graph, address))
    }
    fn cuGraphAddNode @ 12020 (
        node: Pointer<usize>, graph: usize, _dependencies: usize, _count: usize, parameters: Pointer<u32>,
    ) {
        add_any_node(node, graph, parameters)
    }
    fn cuGraphAddNode_v2 @ 12030 | cuGraphAddNode_v3 @ 13040 (
        node: Pointer<usize>, graph: usize, _dependencies: usize, _edges: usize, _count: usize, parameters: Pointer<u32>,
    ) {
        add_any_node(node, graph, parameters)
    }

    fn cuGraphInstantiate @ 10000 | cuGraphInstantiate_v2 @ 11000 (executable: Pointer<usize>, graph: usize) {
        instantiate(executable, graph, 0)
    }
    fn cuGraphInstantiateWithFlags @ 11040 (executable: Pointer<usize>, graph: usize, flags: u64) {
        instantiate(executable, graph, flags)
    }
    fn cuGraphExecDestroy @ 10000 (executable: usize) { EXECUTABLES.remove(executable).map(drop) }
    fn cuGraphUpload @ 11010 | cuGraphUpload_ptsz @ 11010 (executable: usize) { EXECUTABLES.get(executable).map(drop) }
    fn cuGraphLaunch @ 10000 | cuGraphLaunch_ptsz @ 10000 (executable: usize, stream: usize) {
        contents::run_kernel(stream::resolve(stream, PER_THREAD)?.context.device);
        launch(EXECUTABLES.get(executable)?)
    }
    fn cuDeviceGraphMemTrim @ 11040 (ordinal: i32) { device(ordinal).map(drop) }
    // Used and reserved are alike: the even attributes are present values, and the odd ones their highest.
    fn cuDeviceGetGraphMemAttribute @ 11040 (ordinal: i32, attribute: u32, value: Pointer<u64>) {
        capture::unsafe_call().and(require(attribute < 4))?;
        let count = charge::count(ordinal, Kind::Graph as usize)?;
        value.put(if attribute & 1 == 0 { count.live_bytes } else { count.peak_bytes })
    }
}
