//! The operations, each as whom it sends to and whom it receives from.

use std::ops::Range;

use crate::communicator::{Channel, Communicator};
use crate::elements::{Elements, SCALED_SUM};
use crate::errors::{Error, Outcome, Pointer};
use crate::exchange::{self, Exchange, Side, Work};
use crate::lifecycle::{Handle, open};

#[derive(Clone, Copy)]
enum Peers {
    All,
    One(i32),
    /// All of them if this rank is the root, and otherwise none.
    AllAtRoot(i32),
    None,
}

impl Peers {
    fn range(self, communicator: &Communicator) -> Outcome<Range<usize>> {
        let checked = |rank| usize::try_from(rank).ok().filter(|&rank| rank < communicator.ranks);
        let range = match self {
            Self::All => Some(0..communicator.ranks),
            Self::One(rank) => checked(rank).map(|rank| rank..rank + 1),
            Self::AllAtRoot(root) => {
                checked(root).map(|root| 0..communicator.ranks * usize::from(root == communicator.rank))
            }
            Self::None => Some(0..0),
        };
        range.ok_or(Error::InvalidArgument)
    }
}

/// The peers, the buffer, and whether it is divided among them.
type SideRequest = (Peers, u64, bool);

fn whole(address: u64, peers: Peers) -> SideRequest {
    (peers, address, false)
}

fn divided(address: u64, peers: Peers) -> SideRequest {
    (peers, address, true)
}

fn submit(handle: Handle, count: usize, kind: u32, sides: [SideRequest; 2], reduction: Option<u32>) -> Outcome {
    let communicator = open(handle)?;
    let is_one_way = sides.iter().any(|(peers, ..)| matches!(peers, Peers::None));
    let [sends, receives] = sides
        .map(|(peers, address, is_divided)| peers.range(communicator).map(|peers| Side { peers, address, is_divided }));
    exchange::submit(Work::Exchange(Exchange {
        communicator,
        channel: if is_one_way { Channel::PointToPoint } else { Channel::Collective },
        elements: Elements::new(count, kind)?,
        sends: sends?,
        receives: receives?,
        reduction,
    }))
}

export! {
    fn ncclAllReduce | ncclAllReduceConfig(from: u64, to: u64, count: usize, kind: u32, operation: u32, handle: Handle) {
        submit(handle, count, kind, [whole(from, Peers::All), whole(to, Peers::All)], Some(operation))
    }
    fn ncclReduce | ncclReduceConfig(from: u64, to: u64, count: usize, kind: u32, operation: u32, root: i32, handle: Handle) {
        submit(handle, count, kind, [whole(from, Peers::One(root)), whole(to, Peers::AllAtRoot(root))], Some(operation))
    }
    fn ncclReduceScatter | ncclReduceScatterConfig(from: u64, to: u64, count: usize, kind: u32, operation: u32, handle: Handle) {
        submit(handle, count, kind, [divided(from, Peers::All), whole(to, Peers::All)], Some(operation))
    }
    fn ncclAllGather | ncclAllGatherConfig(from: u64, to: u64, count: usize, kind: u32, handle: Handle) {
        submit(handle, count, kind, [whole(from, Peers::All), divided(to, Peers::All)], None)
    }
    fn ncclAlltoAll | ncclAlltoAllConfig(from: u64, to: u64, count: usize, kind: u32, handle: Handle) {
        submit(handle, count, kind, [divided(from, Peers::All), divided(to, Peers::All)], None)
    }
    fn ncclBroadcast | ncclBroadcastConfig(from: u64, to: u64, count: usize, kind: u32, root: i32, handle: Handle) {
        submit(handle, count, kind, [whole(from, Peers::AllAtRoot(root)), whole(to, Peers::One(root))], None)
    }
    fn ncclBcast(buffer: u64, count: usize, kind: u32, root: i32, handle: Handle) {
        submit(handle, count, kind, [whole(buffer, Peers::AllAtRoot(root)), whole(buffer, Peers::One(root))], None)
    }
    fn ncclGather | ncclGatherConfig(from: u64, to: u64, count: usize, kind: u32, root: i32, handle: Handle) {
        submit(handle, count, kind, [whole(from, Peers::One(root)), divided(to, Peers::AllAtRoot(root))], None)
    }
    fn ncclScatter | ncclScatterConfig(from: u64, to: u64, count: usize, kind: u32, root: i32, handle: Handle) {
        submit(handle, count, kind, [divided(from, Peers::AllAtRoot(root)), whole(to, Peers::One(root))], None)
    }
    fn ncclSend(from: u64, count: usize, kind: u32, peer: i32, handle: Handle) {
        submit(handle, count, kind, [whole(from, Peers::One(peer)), whole(0, Peers::None)], None)
    }
    fn ncclRecv(to: u64, count: usize, kind: u32, peer: i32, handle: Handle) {
        submit(handle, count, kind, [whole(0, Peers::None), whole(to, Peers::One(peer))], None)
    }

    fn ncclGroupStart() {
        exchange::begin_group();
        Ok(())
    }
    fn ncclGroupEnd | ncclGroupSimulateEnd() { exchange::end_group() }
    fn ncclRedOpCreatePreMulSum(operation: Pointer<u32>) { operation.put(SCALED_SUM) }
    fn ncclRedOpDestroy() { Ok(()) }
}
