//! Finds ranks that hold memory on a card which is another rank's.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use crate::format::{Placed, Process, Report};
use crate::sorting::Sort;

/// A framework touches every card that it sees with a few bytes of scratch space.
pub const IDLE_BYTES: u64 = 64 << 10;

pub struct OffDevice<'a> {
    pub placed: Placed<'a>,
    /// The rank whose card it is.
    pub owner: &'a Process,
}

/// Only a rank that has a card of its own can be off it, so ranks that all share every card are left alone.
pub fn off_device(report: &Report) -> Vec<OffDevice<'_>> {
    let uses = |placed: &Placed| placed.process.rank.is_some() && placed.need_bytes() > IDLE_BYTES;
    let mut cards: BTreeMap<_, Vec<Placed>> = BTreeMap::new();
    for placed in report.usages().into_iter().filter(uses) {
        cards.entry((&placed.process.host, &placed.usage.uuid)).or_default().push(placed);
    }
    let owned: Vec<(&Process, &Vec<Placed>)> =
        cards.values().filter_map(|users| Some((owner(users)?, users))).collect();
    let owners: HashSet<&str> = owned.iter().map(|(owner, _)| owner.id.as_str()).collect();
    let mut guests = Vec::new();
    for (owner, users) in owned {
        let others = users.iter().filter(|placed| placed.process.rank != owner.rank && at_once(placed.process, owner));
        let strays = others.filter(|placed| owners.contains(placed.process.id.as_str()));
        guests.extend(strays.map(|&placed| OffDevice { placed, owner }));
    }
    guests.order_by_key(|guest| guest.placed.process.rank);
    guests
}

/// The user that has the fewest cards, or of those the one that holds at least twice as much as any other.
fn owner<'a>(users: &[Placed<'a>]) -> Option<&'a Process> {
    let cards = |placed: &Placed| {
        let used = placed.process.devices.iter().filter_map(|usage| usage.main_layer());
        used.filter(|(_, counter)| counter.peak_bytes > IDLE_BYTES).count()
    };
    let first = users.iter().min_by_key(|placed| (cards(placed), Reverse(placed.need_bytes())))?;
    let is_rival = |other: &Placed| cards(other) == cards(first) && other.need_bytes() > first.need_bytes() / 2;
    let contested = users.iter().any(|other| other.process.rank != first.process.rank && is_rival(other));
    (!contested).then_some(first.process)
}

fn at_once(a: &Process, b: &Process) -> bool {
    let outlasts_start = |a: &Process, b: &Process| a.ended_s.is_none_or(|ended_s| ended_s >= b.started_s);
    outlasts_start(a, b) && outlasts_start(b, a)
}
