//! One card as a request finds it: what is on it, who has claimed it, and who asked for it first.

use std::process;

use gpualloc_report::total;

use crate::machine::nvml::{Card, Sharing};
use crate::machine::queue::{Entry, Share, Stage, Tick};

pub struct Availability<'a> {
    pub card: &'a Card,
    pub holders: Vec<&'a Entry>,
    /// Earlier requests that this card could serve.
    pub ahead: Vec<&'a Entry>,
    /// Requests that are taking it at this moment.
    pub takers: Vec<&'a Entry>,
    /// What the holders may still allocate.
    pub claimed_bytes: u64,
}

impl<'a> Availability<'a> {
    /// `entries` must have been read before `cards`, so that what a job says it has is already in the card's figures.
    pub fn of(card: &'a Card, cards: &[Card], entries: &'a [Entry], arrived: Tick) -> Self {
        let at = |stage| entries.iter().filter(move |entry| entry.is(stage) && entry.share(card).is_some());
        // A job that chooses among the cards claimed for it must not wait for itself, or for those who wait for it.
        let (own, holders): (Vec<_>, Vec<_>) = at(Stage::Holding).partition(|entry| entry.covers(process::id()));
        let is_ahead = |entry: &&Entry| {
            own.is_empty() && entry.record.arrived < arrived && can_be_served_on(card, entry, cards, entries)
        };
        let claimed_bytes = total(holders.iter().map(|entry| entry.claimed_bytes(card)));
        let ahead = at(Stage::Waiting).filter(is_ahead).collect();
        Self { card, holders, ahead, takers: at(Stage::Taking).collect(), claimed_bytes }
    }

    /// The card as it would be with no claim and no queue.
    pub fn alone(card: &'a Card) -> Self {
        Self { card, holders: vec![], ahead: vec![], takers: vec![], claimed_bytes: 0 }
    }

    /// In use or claimed.
    pub fn load_bytes(&self) -> Option<u64> {
        Some(self.card.used_bytes?.saturating_add(self.promised_bytes()))
    }

    /// Neither in use nor claimed.
    pub fn room_bytes(&self) -> Option<u64> {
        Some(self.card.free_bytes?.saturating_sub(self.promised_bytes()))
    }

    /// What the holders may still allocate. NVML lists the processes before it gives the card's total, so a block
    /// that was freed in between is missing from both the total and its job's claim, and is added back here.
    fn promised_bytes(&self) -> u64 {
        let listed = total(self.card.processes.iter().filter_map(|process| process.used_bytes));
        let freed = self.card.used_bytes.filter(|_| !self.holders.is_empty()).map(|used| listed.saturating_sub(used));
        self.claimed_bytes.saturating_add(freed.unwrap_or(0))
    }

    /// The room that is left once those ahead are served. One that waits for a quiet card leaves none.
    pub fn spare_bytes(&self) -> Option<u64> {
        self.ahead.iter().try_fold(self.room_bytes()?, |room, entry| {
            let need = entry.share(self.card)?.need_bytes.filter(|_| entry.record.demand.max_used_bytes.is_none());
            room.checked_sub(need?)
        })
    }

    /// Jobs that named no size and have yet to show how much they take.
    pub fn starting(&self) -> usize {
        let shares = self.holders.iter().filter_map(|entry| entry.share(self.card));
        shares.filter(|share| share.need_bytes.is_none() && !share.started).count()
    }

    pub fn is_idle(&self) -> bool {
        let no_process = if self.card.processes_known {
            !self.card.processes.iter().any(|process| process.compute)
        } else {
            self.card.used_bytes == Some(0)
        };
        no_process && self.holders.is_empty()
    }

    /// Whether the driver would let one more process in.
    pub fn admits(&self) -> bool {
        self.card.sharing != Sharing::OneProcess || self.is_idle()
    }
}

/// False if `waiter` cannot be served here until a stopped job goes on. It keeps its place in the queue, but no
/// card is set aside for it.
fn can_be_served_on(card: &Card, waiter: &Entry, cards: &[Card], entries: &[Entry]) -> bool {
    let stopped: Vec<_> = entries.iter().filter(|entry| entry.stopped && entry.is(Stage::Holding)).collect();
    let is_open = |wanted: &&Share| {
        let Some(card) = cards.iter().find(|card| card.uuid.as_ref() == Some(&wanted.uuid)) else { return true };
        let held = stopped.iter().filter_map(|entry| entry.share(card));
        let held = held.map(|share| share.used_bytes.max(share.need_bytes.unwrap_or(0))).reduce(u64::saturating_add);
        held.is_none_or(|held| {
            let left = card.usable_bytes().unwrap_or(0).saturating_sub(held);
            match (wanted.need_bytes, waiter.record.demand.max_used_bytes) {
                (None, None) => false,
                (need, most) => need.is_none_or(|need| need <= left) && most.is_none_or(|most| held <= most),
            }
        })
    };
    waiter.share(card).filter(is_open).is_some()
        && waiter.record.shares.iter().filter(is_open).count() >= waiter.record.demand.gpus
}
