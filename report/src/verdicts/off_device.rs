//! Finds ranks that hold memory on a card which is another rank's.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use crate::format::{JoinedUsage, Process, Report};

/// A framework touches every card that it sees with a few bytes of scratch space.
pub const IDLE_BYTES: u64 = 64 << 10;

pub struct OffDevice<'a> {
    pub joined: JoinedUsage<'a>,
    /// The rank whose card it is.
    pub owner: &'a Process,
}

/// Only a rank that has a card of its own can be off it, so ranks that all share every card are left alone.
pub fn off_device(report: &Report) -> Vec<OffDevice<'_>> {
    let uses = |joined: &JoinedUsage| joined.process.rank.is_some() && joined.need_bytes() > IDLE_BYTES;
    let mut cards: BTreeMap<_, Vec<JoinedUsage>> = BTreeMap::new();
    for joined in report.usages().into_iter().filter(uses) {
        cards.entry((&joined.process.host, &joined.usage.uuid)).or_default().push(joined);
    }
    let owned: Vec<(&Process, &Vec<JoinedUsage>)> =
        cards.values().filter_map(|users| Some((owner(users)?, users))).collect();
    let owners: HashSet<&str> = owned.iter().map(|(owner, _)| owner.id.as_str()).collect();
    let mut guests = Vec::new();
    for (owner, users) in owned {
        let others = users.iter().filter(|joined| joined.process.rank != owner.rank && at_once(joined.process, owner));
        let strays = others.filter(|joined| owners.contains(joined.process.id.as_str()));
        guests.extend(strays.map(|&joined| OffDevice { joined, owner }));
    }
    guests.sort_by_key(|guest| guest.joined.process.rank);
    guests
}

/// The user that has the fewest cards, or of those the one that holds at least twice as much as any other.
fn owner<'a>(users: &[JoinedUsage<'a>]) -> Option<&'a Process> {
    let cards = |joined: &JoinedUsage| {
        let used = joined.process.devices.iter().filter_map(|usage| usage.main_layer());
        used.filter(|(_, counter)| counter.peak_bytes > IDLE_BYTES).count()
    };
    let first = users.iter().min_by_key(|joined| (cards(joined), Reverse(joined.need_bytes())))?;
    let is_rival = |other: &JoinedUsage| cards(other) == cards(first) && other.need_bytes() > first.need_bytes() / 2;
    let contested = users.iter().any(|other| other.process.rank != first.process.rank && is_rival(other));
    (!contested).then_some(first.process)
}

fn at_once(a: &Process, b: &Process) -> bool {
    let outlasts_start = |a: &Process, b: &Process| a.ended_s.is_none_or(|ended_s| ended_s >= b.started_s);
    outlasts_start(a, b) && outlasts_start(b, a)
}
