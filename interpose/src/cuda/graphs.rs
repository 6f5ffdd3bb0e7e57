//! Memory nodes that are added to a graph by hand. Like captured ones, they count as they are added.

use gpualloc_account::Key;
use gpualloc_model::Layer;

use super::{Location, allocate, free};
use crate::call::{Call, Returned};

/// `CUDA_MEM_ALLOC_NODE_PARAMS`.
#[repr(C)]
struct AllocNode {
    _types: [u32; 2],
    location: Location,
    _rest_of_pool_and_access: [u64; 11],
    bytes: u64,
    address: u64,
}

/// The start of `CUgraphNodeParams`.
#[repr(C)]
struct Node<T> {
    kind: u32,
    _reserved: [u32; 3],
    content: T,
}

const ALLOC_NODE: u32 = 10;
const FREE_NODE: u32 = 11;

pub fn add_alloc_node(call: &Call) -> Returned {
    // SAFETY: the driver reads and writes the same parameters.
    add_alloc(call, || unsafe { call.pointee(4) })
}

pub fn add_free_node(call: &Call) -> Returned {
    free(call, Key::address(call.argument::<u64>(4)))
}

pub fn add_node<const PARAMETERS: usize>(call: &Call) -> Returned {
    // SAFETY: the driver reads the same parameters, and their kind says what follows it.
    unsafe {
        match call.pointee::<Node<u64>>(PARAMETERS) {
            Some(Node { kind: ALLOC_NODE, .. }) => {
                add_alloc(call, || Some(call.pointee::<Node<_>>(PARAMETERS)?.content))
            }
            Some(Node { kind: FREE_NODE, content: address, .. }) => free(call, Key::address(address)),
            _ => call.forward(),
        }
    }
}

fn add_alloc(call: &Call, node: impl Fn() -> Option<AllocNode>) -> Returned {
    let made = || node().map(|node| (Key::address(node.address), node.bytes));
    allocate(call, || node().map_or(0, |node| node.bytes), made, |_, _| node()?.location.booking(Layer::Graph))
}
