//! The highest simultaneous sum of a job's processes on one device, kept without a lock between them.
//!
//! Each process shows its live bytes in a slot. One that has died leaves its last figure there, so whoever would
//! raise the peak first checks on the others.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU64, fence};

use rustix::fs::OFlags;

use super::mapping::{self, Mapping};
use super::stats_file::StatsFile;
use crate::job::{Folder, TallyName, Token};
use crate::layout::tally::*;

/// A token, or 0 if the slot is free, and live bytes.
type Slot = [AtomicU64; 2];

pub struct Tally {
    folder: Folder<'static>,
    token: Token,
    peak_bytes: &'static AtomicU64,
    peak_at_ns: &'static AtomicU64,
    slots_used: &'static AtomicU64,
    slots: &'static [Slot],
    own_bytes: &'static AtomicU64,
}

impl Tally {
    /// One for each job that the process is part of. A job that cannot be joined is marked incomplete.
    pub fn join_all(stats: &StatsFile, uuid: [u8; 16]) -> impl Iterator<Item = Self> {
        crate::job::folders(stats.jobs).filter_map(move |folder| {
            let tally = Self::join(folder, stats.token, uuid);
            if tally.is_none() {
                folder.mark_incomplete();
            }
            tally
        })
    }

    fn join(folder: Folder<'static>, token: Token, uuid: [u8; 16]) -> Option<Self> {
        let file = folder.path(TallyName(uuid))?.open(OFlags::RDWR | OFlags::CREATE).ok()?;
        mapping::reserve(&file, WORDS * 8)?;
        let words = Mapping::new(&file, WORDS * 8)?.open_up(WORDS * 8)?.0;
        let slots = words.get(SLOTS..)?.as_chunks().0;
        let (index, [_, own_bytes]) =
            slots.iter().enumerate().find(|(_, slot)| take_over(slot, folder, token) == Some(true))?;
        let slots_used = words.get(SLOTS_USED)?;
        slots_used.fetch_max(index as u64 + 1, SeqCst);
        let (peak_bytes, peak_at_ns) = (words.get(PEAK_BYTES)?, words.get(PEAK_AT_NS)?);
        Some(Self { folder, token, peak_bytes, peak_at_ns, slots_used, slots, own_bytes })
    }

    /// Call it under the counter set's lock, so that figures arrive in order.
    pub fn show(&self, live_bytes: u64) {
        self.own_bytes.store(live_bytes, Release);
    }

    /// Call it after showing a rise to `own_bytes`, with no lock held.
    pub fn raise_peak(&self, own_bytes: u64, now_ns: u64) {
        let shared = self.slots_used.load(Relaxed) > 1;
        let sum = if shared { self.sum_with_others(own_bytes) } else { own_bytes };
        if sum > self.peak_bytes.load(Relaxed) && sum > self.peak_bytes.fetch_max(sum, Relaxed) {
            self.peak_at_ns.store(now_ns, Relaxed);
        }
    }

    #[inline(never)]
    fn sum_with_others(&self, own_bytes: u64) -> u64 {
        // Of two processes that rise at once, at least one must see the other.
        fence(SeqCst);
        let used = self.slots.iter().take(self.slots_used.load(Relaxed) as usize);
        let others = used.filter(|[_, bytes]| !core::ptr::eq(bytes, self.own_bytes) && bytes.load(Acquire) != 0);
        let sum = || others.clone().fold(own_bytes, |sum, [_, bytes]| sum.saturating_add(bytes.load(Acquire)));
        let first = sum();
        if first <= self.peak_bytes.load(Relaxed) {
            return first;
        }
        for slot @ [owner, _] in others.clone() {
            match take_over(slot, self.folder, self.token) {
                Some(true) => owner.store(0, Release),
                Some(false) => {}
                // The sum may include the bytes of a process that has ended.
                None => self.folder.mark_incomplete(),
            }
        }
        // Slots are read one by one, so either pass can add a figure that has since fallen to one that rose later.
        first.min(sum())
    }
}

/// Makes the slot this process's, and empties it, if it is free or its process has ended. None if that is not known.
fn take_over([owner, bytes]: &Slot, folder: Folder, token: Token) -> Option<bool> {
    let found = owner.load(Acquire);
    let vacant = found == 0 || folder.has_ended(Token(found))?;
    let taken = vacant && owner.compare_exchange(found, token.0, SeqCst, Relaxed).is_ok();
    if taken {
        bytes.store(0, Release);
    }
    Some(taken)
}
