//! The file in which each process writes what it holds on each card.
//!
//! There is no shared total, which a kill between two writes would spoil: a card's use is the sum of its column.
//! A slot belongs to whoever holds the lock on the byte of that number. gVisor has no such locks, so there
//! each slot has a file to lock.

use std::fs::{File, OpenOptions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{io, mem, ptr, slice};

use crate::Card;

const SLOTS: usize = 1024;

/// The file is columns of `SLOTS` words: these, and then one for each card.
const HEADER: usize = 0;
const OWNERS: usize = 1;
const FIRST_CARD: usize = 2;

pub struct Ledger {
    path: PathBuf,
    cards: usize,
    words: &'static [AtomicU64],
}

pub struct Holder {
    pub pid: u32,
    pub instance: Option<u32>,
    pub bytes: u64,
}

impl Ledger {
    /// Where the file cannot be had, the process has the machine to itself.
    pub(crate) fn open(path: PathBuf, cards: usize) -> Option<Self> {
        let count = (FIRST_CARD + cards) * SLOTS;
        let bytes = count * size_of::<AtomicU64>();
        let shared = open(&path).filter(|file| reserve(file, bytes)).and_then(|file| map(Some(&file), bytes));
        let (start, path) = match shared {
            Some(start) => (start, path),
            None => (map(None, bytes)?, PathBuf::new()),
        };
        // SAFETY: the mapping has this length and is never unmapped, and any bits are a valid word.
        Some(Self { path, cards, words: unsafe { slice::from_raw_parts(start.cast(), count) } })
    }

    fn column(&self, number: usize) -> &'static [AtomicU64] {
        &self.words[number * SLOTS..][..SLOTS]
    }

    fn slots_ever_taken(&self) -> usize {
        (self.column(HEADER)[0].load(SeqCst) as usize).min(SLOTS)
    }

    fn last_launch_s(&self, card: Card) -> &AtomicU64 {
        &self.column(HEADER)[8 * (1 + card.index)]
    }

    /// Takes a slot until this process ends or execs. A process uses at most one MIG instance.
    pub fn join(self, instance: Option<u32>) -> Option<ProcessSlot> {
        Some(ProcessSlot { number: self.take_slot(instance)?.into(), ledger: self })
    }

    fn take_slot(&self, instance: Option<u32>) -> Option<usize> {
        let number = match open(&self.path) {
            None => 0,
            Some(file) => {
                let (number, lock) = (0..SLOTS).find_map(|number| Some((number, self.lock(&file, number)?)))?;
                // The lock lasts as long as this mapping, which children do not inherit and `close` does not end.
                // SAFETY: the advice is about a mapping that was just made and is never touched.
                unsafe { libc::madvise(map(Some(lock.file()), 1)?, 1, libc::MADV_DONTFORK) };
                number
            }
        };
        self.clear(number);
        let owner = u64::from(std::process::id()) | (instance.map_or(0, |instance| u64::from(instance) + 1) << 32);
        self.column(OWNERS)[number].store(owner, SeqCst);
        self.column(HEADER)[0].fetch_max(number as u64 + 1, SeqCst);
        Some(number)
    }

    /// None if the slot is taken.
    fn lock<'a>(&self, ledger: &'a File, slot: usize) -> Option<SlotLock<'a>> {
        match lock_byte(ledger, slot, libc::F_WRLCK) {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
                let file = open(&self.path.with_extension(format!("slot-{slot}")))?;
                lock_file(&file, libc::LOCK_EX).then_some(SlotLock::WholeFile(file))
            }
            locked => locked.ok().map(|()| SlotLock::Byte(ledger, slot)),
        }
    }

    fn clear(&self, slot: usize) {
        for column in (OWNERS..FIRST_CARD + self.cards).rev() {
            self.column(column)[slot].store(0, SeqCst);
        }
    }

    /// Gives back the memory of processes that have ended.
    fn reap(&self) {
        let Some(file) = open(&self.path) else { return };
        for slot in 0..self.slots_ever_taken() {
            if self.column(OWNERS)[slot].load(SeqCst) != 0
                && let Some(lock) = self.lock(&file, slot)
            {
                self.clear(slot);
                lock.release();
            }
        }
    }

    fn recorded_holders(&self, card: Card) -> impl Iterator<Item = Holder> {
        let slots = self.column(OWNERS).iter().zip(self.column(FIRST_CARD + card.index)).take(self.slots_ever_taken());
        let holders = slots.map(|(owner, bytes)| {
            let owner = owner.load(Relaxed);
            Holder { pid: owner as u32, instance: ((owner >> 32) as u32).checked_sub(1), bytes: bytes.load(SeqCst) }
        });
        holders.filter(move |holder| holder.bytes > 0 && (card.instance.is_none() || holder.instance == card.instance))
    }

    pub fn holders(&self, card: Card) -> Vec<Holder> {
        self.reap();
        self.recorded_holders(card).collect()
    }

    fn recorded_bytes(&self, card: Card) -> u64 {
        self.recorded_holders(card).fold(0, |sum, holder| sum.saturating_add(holder.bytes))
    }

    pub fn used_bytes(&self, card: Card) -> u64 {
        self.reap();
        self.recorded_bytes(card)
    }

    /// Whether a kernel was launched in this second or the one before.
    pub fn is_busy(&self, card: Card) -> bool {
        self.last_launch_s(card).load(Relaxed) >= now_s().saturating_sub(1)
    }
}

/// This process's place in the ledger.
pub struct ProcessSlot {
    pub ledger: Ledger,
    number: AtomicUsize,
}

impl ProcessSlot {
    fn held(&self, card: Card) -> &AtomicU64 {
        &self.ledger.column(FIRST_CARD + card.index)[self.number.load(Relaxed)]
    }

    pub fn held_bytes(&self, card: Card) -> u64 {
        self.held(card).load(SeqCst)
    }

    /// For a forked child, which has inherited its parent's. Gives whether there was a free one.
    pub fn take_own(&self, instance: Option<u32>) -> bool {
        self.ledger.take_slot(instance).inspect(|&number| self.number.store(number, Relaxed)).is_some()
    }

    /// Makes no system call unless the card seems full.
    pub fn take(&self, card: Card, bytes: u64, capacity_bytes: u64) -> bool {
        let attempt = || {
            self.held(card).fetch_add(bytes, SeqCst);
            let fits = self.ledger.recorded_bytes(card) <= capacity_bytes;
            if !fits {
                self.give_back(card, bytes);
            }
            fits
        };
        // Looking first keeps a hopeless request from crowding out another process's for an instant.
        let may_fit = |used: u64| used.saturating_add(bytes) <= capacity_bytes;
        (may_fit(self.ledger.recorded_bytes(card)) && attempt()) || (may_fit(self.ledger.used_bytes(card)) && attempt())
    }

    pub fn give_back(&self, card: Card, bytes: u64) {
        self.held(card).fetch_sub(bytes, SeqCst);
    }

    pub fn note_launch(&self, card: Card) {
        self.ledger.last_launch_s(card).store(now_s(), Relaxed);
    }
}

fn now_s() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_secs())
}

fn open(path: &Path) -> Option<File> {
    let mut options = OpenOptions::new();
    options.read(true).write(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW).open(path).ok()
}

/// Allots the file's blocks, so that a full disk or a size limit never becomes a signal.
fn reserve(file: &File, bytes: usize) -> bool {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is writable and the descriptor is open.
    unsafe {
        libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit);
        limit.rlim_cur >= bytes as u64 && libc::posix_fallocate(file.as_raw_fd(), 0, bytes as i64) == 0
    }
}

fn map(file: Option<&File>, bytes: usize) -> Option<*mut libc::c_void> {
    let (flags, descriptor) =
        file.map_or((libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1), |file| (libc::MAP_SHARED, file.as_raw_fd()));
    // SAFETY: the kernel picks the address, so no existing memory is affected.
    let start = unsafe { libc::mmap(ptr::null_mut(), bytes, libc::PROT_READ | libc::PROT_WRITE, flags, descriptor, 0) };
    (start != libc::MAP_FAILED).then_some(start)
}

enum SlotLock<'a> {
    Byte(&'a File, usize),
    WholeFile(File),
}

impl SlotLock<'_> {
    fn file(&self) -> &File {
        match self {
            Self::Byte(file, _) => file,
            Self::WholeFile(file) => file,
        }
    }

    fn release(self) {
        match self {
            Self::Byte(file, slot) => _ = lock_byte(file, slot, libc::F_UNLCK),
            Self::WholeFile(file) => _ = lock_file(&file, libc::LOCK_UN),
        }
    }
}

fn lock_file(file: &File, operation: libc::c_int) -> bool {
    // SAFETY: the descriptor is open.
    unsafe { libc::flock(file.as_raw_fd(), operation | libc::LOCK_NB) == 0 }
}

fn lock_byte(file: &File, slot: usize, kind: libc::c_int) -> io::Result<()> {
    // SAFETY: all zeros is a valid `flock`, and the descriptor is open.
    let code = unsafe {
        let range = libc::flock { l_type: kind as i16, l_start: slot as i64, l_len: 1, ..mem::zeroed() };
        libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &range)
    };
    if code == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
