//! Carries out operations. In a group everything is sent before anything is awaited, so no order of calls deadlocks.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;

use crate::communicator::{Channel, Communicator};
use crate::device::Values;
use crate::elements::Elements;
use crate::errors::{Error, Outcome};

thread_local! {
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    static PENDING: RefCell<Vec<Work>> = const { RefCell::new(Vec::new()) };
}

pub enum Work {
    Join(&'static Communicator),
    Exchange(Exchange),
}

/// The peers on one side of an exchange, and the buffer that serves them.
pub struct Side {
    pub peers: Range<usize>,
    pub address: u64,
    /// Whether each peer has its own part of the buffer, in the order of ranks.
    pub is_divided: bool,
}

/// Every operation is a part for each of some peers, and a part from each of some.
pub struct Exchange {
    pub communicator: &'static Communicator,
    pub channel: Channel,
    /// Of one part.
    pub elements: Elements,
    pub sends: Side,
    pub receives: Side,
    /// The `ncclRedOp_t` that makes one part of those received.
    pub reduction: Option<u32>,
}

/// What a mirrored rank has sent in this group, by communicator, peer and size.
type Sent = BTreeMap<(u64, usize, usize), Values>;

impl Exchange {
    fn part(&self, side: &Side, peer: usize) -> u64 {
        side.address + if side.is_divided { (peer * self.elements.bytes) as u64 } else { 0 }
    }

    fn outgoing(&self, peer: usize) -> Values {
        Values::read(self.part(&self.sends, peer), self.elements.bytes)
    }

    fn send(&self, sent: &mut Sent) -> Outcome {
        let communicator = self.communicator;
        if !communicator.is_mirrored {
            let mut peers = self.sends.peers.clone();
            return peers.try_for_each(|peer| communicator.send(self.channel, peer, &self.outgoing(peer)));
        }
        // A gather into a list of tensors is a group of broadcasts, one from each rank.
        let peers = match self.channel {
            Channel::PointToPoint => self.sends.peers.clone(),
            _ if self.is_own_broadcast() => self.receives.peers.clone(),
            _ => 0..0,
        };
        sent.extend(peers.map(|peer| ((communicator.id, peer, self.elements.bytes), self.outgoing(peer))));
        Ok(())
    }

    fn is_own_broadcast(&self) -> bool {
        let own = self.communicator.rank;
        self.channel == Channel::Collective && self.receives.peers == (own..own + 1)
    }

    /// A mirror image sends this rank what this rank sends itself, or else what it sends to that image. With
    /// neither, as in a broadcast from another rank, the image holds what this rank already does.
    fn reflection(&self, sent: &Sent) -> Option<Values> {
        let communicator = self.communicator;
        if self.sends.peers.contains(&communicator.rank) {
            return Some(self.outgoing(communicator.rank));
        }
        let to = |peer| sent.get(&(communicator.id, peer, self.elements.bytes)).cloned();
        to(communicator.rank).or_else(|| to(self.receives.peers.start))
    }

    fn receive(&self, sent: &Sent) -> Outcome {
        let (communicator, peers) = (self.communicator, self.receives.peers.clone());
        let distinct: Vec<Values> = match communicator.is_mirrored {
            _ if peers.is_empty() => Vec::new(),
            true => self.reflection(sent).into_iter().collect(),
            false => peers.clone().map(|peer| communicator.receive(self.channel, peer)).collect::<Outcome<_>>()?,
        };
        let parts: Vec<&Values> = distinct.iter().cycle().take(peers.len()).collect();
        let write = |values: &Values, peer| values.write(self.part(&self.receives, peer), self.elements.bytes);
        match self.reduction {
            Some(operation) if !parts.is_empty() => write(&self.elements.reduce(operation, &parts), 0),
            _ => parts.into_iter().zip(peers).for_each(|(values, peer)| write(values, peer)),
        }
        Ok(())
    }

    /// For buffers that are too large to carry.
    fn make_output_unknown(&self) {
        let Side { peers, address, is_divided } = &self.receives;
        let parts = if *is_divided { peers.len() } else { peers.len().min(1) };
        if !(self.is_own_broadcast() && *address == self.sends.address) {
            Values::default().write(*address, parts * self.elements.bytes);
        }
    }
}

pub fn begin_group() {
    DEPTH.set(DEPTH.get() + 1);
}

pub fn end_group() -> Outcome {
    DEPTH.set(DEPTH.get().checked_sub(1).ok_or(Error::InvalidArgument)?);
    if DEPTH.get() == 0 { perform(PENDING.take()) } else { Ok(()) }
}

pub fn abandon_group() -> Outcome {
    PENDING.take();
    end_group()
}

pub fn submit(work: Work) -> Outcome {
    begin_group();
    PENDING.with_borrow_mut(|pending| pending.push(work));
    end_group()
}

fn perform(group: Vec<Work>) -> Outcome {
    let mut sent = Sent::new();
    group.iter().try_for_each(|work| match work {
        Work::Join(communicator) => communicator.greet(),
        Work::Exchange(exchange) if exchange.elements.are_carried() => exchange.send(&mut sent),
        Work::Exchange(_) => Ok(()),
    })?;
    group.iter().try_for_each(|work| match work {
        Work::Join(communicator) => communicator.await_greetings(),
        Work::Exchange(exchange) if exchange.elements.are_carried() => exchange.receive(&sent),
        Work::Exchange(exchange) => {
            exchange.make_output_unknown();
            Ok(())
        }
    })
}
