//! Charges a block to its device, thread and site, and takes it off again.

use core::sync::atomic::Ordering::Relaxed;

use gpualloc_stats::field;
use gpualloc_stats::layout::{self, Backdrop, Id, Note, UNKNOWN};
use gpualloc_stats::write::{Change, Rows};

use super::book::{Book, State};
use super::contexts::Owner;
use super::ledger::{Block, Key};
use super::{PendingFailure, Process, now_ns};
use crate::call::Call;
use crate::driver::Ordinal;
use crate::stack::python;
use crate::thread::Thread;

/// In a process. Later ones share one row.
const MAX_THREADS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Layer {
    Driver,
    Managed,
    Graph,
    Pinned,
    // Frameworks come last.
    Torch,
    Jax,
    TensorFlow,
}

impl Layer {
    const NAMES: &[&core::ffi::CStr] = &[c"driver", c"managed", c"graph", c"pinned", c"torch", c"jax", c"tensorflow"];
    pub(super) const COUNT: usize = Self::NAMES.len();

    pub fn c_name(self) -> &'static core::ffi::CStr {
        Self::NAMES.get(self as usize).copied().unwrap_or_default()
    }

    pub fn name(self) -> &'static str {
        self.c_name().to_str().unwrap_or_default()
    }

    pub(super) fn is_framework(self) -> bool {
        self > Self::Pinned
    }
}

/// Where a block is counted.
#[derive(Clone, Copy)]
pub struct Place {
    pub device: Option<Ordinal>,
    pub layer: Layer,
    pub owner: Owner,
    /// The block's size is.
    pub estimated: bool,
    /// A framework's own figure for the size of its pool.
    pub pool_bytes: Option<u64>,
}

impl Place {
    pub const PINNED: Self =
        Self { device: None, layer: Layer::Pinned, owner: Owner::NONE, estimated: false, pool_bytes: None };

    pub fn on(device: Ordinal, layer: Layer) -> Self {
        Self { device: Some(device), layer, ..Self::PINNED }
    }
}

/// This thread's way to the counts.
pub struct Tracker<'a> {
    pub process: &'static Process,
    pub(super) thread: &'a Thread,
}

impl Tracker<'_> {
    #[inline(always)]
    pub fn allocated(&self, call: &Call, key: Key, bytes: u64, place: Place) -> Option<()> {
        // Until a context's end is counted, its blocks' addresses can already be someone else's.
        if self.process.contexts.any_ending() {
            self.released(key)?;
        }
        self.keep(key, self.charge(call, bytes, place)?)
    }

    /// Frees the block that has this key, if there is one.
    #[inline(always)]
    pub fn released(&self, key: Key) -> Option<()> {
        self.process.ledger.take(key).map_or(Some(()), |block| self.freed(block))
    }

    /// Puts a block that is charged in the ledger.
    #[inline(always)]
    pub fn keep(&self, key: Key, block: Block) -> Option<()> {
        match self.process.ledger.replace(key, block)? {
            None => Some(()),
            Some(stale) => self.displaced(stale),
        }
    }

    #[cold]
    fn displaced(&self, stale: Block) -> Option<()> {
        // A graph's addresses go when the graph does, which frees nothing.
        if self.process.book_numbered(stale.book())?.layer != Layer::Graph {
            self.process.segment.note(Note::UnseenFree, None);
        }
        self.freed(stale)
    }

    #[inline(never)]
    pub fn charge(&self, call: &Call, bytes: u64, place: Place) -> Option<Block> {
        let (process, bytes) = (self.process, bytes.min(Block::MAX_BYTES));
        self.count_attempt();
        let book = process.book(place.device, place.layer)?;
        let (number, record) = self.identify();
        let now_ns = now_ns();

        let (site, mut state) = self.site(call, book, place.layer);
        let rows = Rows { thread: book.thread_row(&mut state, &process.segment, number, record), site: site.row };
        let next_bytes = state.writer.totals().live_bytes.saturating_add(bytes);
        self.before_rise(book, &mut state, next_bytes, place);
        let live_bytes = book.apply(&mut state, rows, Change::Alloc(bytes), now_ns);
        drop(state);

        book.tallies.iter().for_each(|tally| tally.raise_peak(live_bytes, now_ns));
        if place.estimated {
            process.segment.set(book.record, field!(Book.inexact), 1u64);
        }
        if self.thread.failure.get().is_some() {
            self.after_failure(book, site, bytes);
        }
        Some(Block::new(bytes, place.owner, book.number, rows))
    }

    #[inline(never)]
    pub fn freed(&self, block: Block) -> Option<()> {
        let (book, now_ns) = (self.process.book_numbered(block.book())?, now_ns());
        book.apply(&mut book.state.lock(), block.rows(), Change::Free(block.bytes()), now_ns);
        Some(())
    }

    /// Takes a framework's word for a peak that threads reached between two of its events.
    pub fn raise_peak(&self, place: Place, peak_bytes: u64) -> Option<()> {
        let book = self.process.book(place.device, place.layer)?;
        let mut state = book.state.lock();
        let totals = *state.writer.totals();
        if peak_bytes > totals.peak_bytes {
            self.before_rise(book, &mut state, peak_bytes, place);
            book.apply(
                &mut state,
                book.other_rows,
                Change::Spike(peak_bytes.saturating_sub(totals.live_bytes)),
                now_ns(),
            );
            state.window_bytes = peak_bytes;
        }
        Some(())
    }

    /// Takes over the figures of a framework that gives no events.
    pub fn observed(&self, place: Place, live_bytes: u64, peak_bytes: u64, allocs: u64) -> Option<()> {
        let book = self.process.book(place.device, place.layer)?;
        let mut state = book.state.lock();
        self.before_rise(book, &mut state, peak_bytes.max(live_bytes), place);
        state.window_bytes = state.writer.observe(live_bytes, peak_bytes, allocs, now_ns()).max(state.window_bytes);
        Some(())
    }

    pub fn has_counted(&self, place: Place) -> bool {
        place.device.is_some_and(|device| self.process.existing_book(device, place.layer).is_some())
    }

    pub fn set_limit(&self, place: Place, limit_bytes: u64) -> Option<()> {
        let book = self.process.book(place.device, place.layer)?;
        self.process.segment.set(book.record, field!(Book.limit_bytes), limit_bytes);
        Some(())
    }

    /// If a framework's peak is about to rise, records what lies beneath it.
    #[inline(always)]
    fn before_rise(&self, book: &Book, state: &mut State, bytes: u64, place: Place) {
        if place.layer.is_framework() && bytes > state.writer.totals().peak_bytes {
            self.record_backdrop(book, state, bytes, place.pool_bytes);
        }
    }

    #[cold]
    fn record_backdrop(&self, book: &Book, state: &mut State, from_peak: u64, pool_bytes: Option<u64>) -> Option<()> {
        let beneath = self.process.existing_book(book.device?.ordinal, Layer::Driver)?.state.lock();
        let version = Some((beneath.writer.changes(), pool_bytes));
        if core::mem::replace(&mut state.backdrop_of, version) != version {
            let (pool_bytes, backdrop) = (pool_bytes.unwrap_or(UNKNOWN), beneath.as_backdrop(&self.process.segment));
            state.writer.set_backdrop(Backdrop { from_peak, pool_bytes, ..backdrop });
        }
        Some(())
    }

    #[inline]
    pub(super) fn count_attempt(&self) {
        self.thread.attempts.set(self.thread.attempts.get().wrapping_add(1));
    }

    /// The thread's number and record.
    #[inline]
    pub(super) fn identify(&self) -> (usize, Id) {
        if self.thread.process.get() != self.process as *const Process as usize {
            self.enrol();
        }
        (self.thread.number.get(), self.thread.record.get())
    }

    #[cold]
    fn enrol(&self) {
        let (process, thread) = (self.process, self.thread);
        let number = process.threads.fetch_add(1, Relaxed) + 1;
        let record = if number <= MAX_THREADS { self.record_thread() } else { None };
        if number > MAX_THREADS {
            process.segment.note(Note::TooManyThreads, None);
        }
        thread.process.set(process as *const Process as usize);
        thread.number.set(if record.is_some() { number } else { 0 });
        thread.record.set(record.unwrap_or(Id::NONE));
        thread.failure.set(PendingFailure::default());
    }

    fn record_thread(&self) -> Option<Id> {
        let segment = &self.process.segment;
        if self.process.stacks {
            python::detect(segment);
        }
        let mut system = [0u8; 16];
        // SAFETY: the kernel writes at most 16 bytes.
        unsafe { libc::prctl(libc::PR_GET_NAME, system.as_mut_ptr()) };
        let given = python::thread_name();
        let name = given.as_deref().or(system.split(|&byte| byte == 0).next())?;
        let name = self.process.names.lock().text(segment, name)?;
        segment.append(layout::Thread { tid: rustix::thread::gettid().as_raw_nonzero().get() as u64, name })
    }
}
