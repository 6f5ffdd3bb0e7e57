//! All that one process counts in, and the making of its devices and books on first use.

use core::sync::atomic::AtomicUsize;

use gpualloc_stats::layout::{self, Id};
use gpualloc_stats::write::{Lock, Segment};
use once_cell::race::OnceRef;

use super::book::Book;
use super::contexts::Contexts;
use super::failures::Failures;
use super::ledger::Ledger;
use super::regions::Regions;
use super::virtual_memory::VirtualMemory;
use super::{Layer, Names, identity};
use crate::driver::{self, Ordinal};
use crate::frameworks::Frameworks;
use crate::heap;
use crate::lifetime::Settings;

pub const MAX_DEVICES: usize = 64;
const BOOKS_PER_DEVICE: usize = Layer::COUNT;

pub struct Process {
    pub segment: Segment,
    pub stacks: bool,
    pub ledger: Ledger,
    pub contexts: Contexts,
    pub virtual_memory: Lock<VirtualMemory>,
    pub frameworks: Frameworks,
    pub names: Lock<Names>,
    pub(super) regions: Lock<Regions>,
    pub(super) threads: AtomicUsize,
    pub(super) sites: AtomicUsize,
    making: Lock<()>,
    devices: &'static [OnceRef<'static, Device>],
    /// By device and layer, after the books that belong to no device.
    books: &'static [OnceRef<'static, Book>],
}

pub struct Device {
    pub ordinal: Ordinal,
    pub record: Id,
    pub uuid: [u8; 16],
    pub failures: Lock<Failures>,
}

impl Process {
    pub(super) fn new(settings: &Settings) -> Option<&'static Self> {
        heap::leak(Self {
            stacks: settings.stacks,
            ledger: Ledger::new()?,
            contexts: Contexts::default(),
            virtual_memory: Lock::default(),
            frameworks: Frameworks::default(),
            names: Lock::default(),
            regions: Lock::default(),
            threads: AtomicUsize::new(0),
            sites: AtomicUsize::new(0),
            making: Lock::default(),
            devices: heap::collect((0..MAX_DEVICES).map(|_| OnceRef::new()))?.leak(),
            books: heap::collect((0..(MAX_DEVICES + 1) * BOOKS_PER_DEVICE).map(|_| OnceRef::new()))?.leak(),
            segment: identity::make_segment(settings.jobs)?,
        })
    }

    pub fn ordinals(&self) -> impl Iterator<Item = Ordinal> {
        self.devices.iter().filter_map(OnceRef::get).map(|device| device.ordinal)
    }

    pub(super) fn device(&self, ordinal: Ordinal) -> Option<&'static Device> {
        let slot = self.devices.get(ordinal.0 as usize)?;
        slot.get().or_else(|| {
            let driver::Properties { uuid, name, total_bytes } = driver::properties(ordinal)?;
            self.make(slot, || {
                let name = self.segment.text(name.split(|&byte| byte == 0).next()?)?;
                let record =
                    layout::Device { ordinal: ordinal.0.into(), uuid, name, total_bytes, ..Default::default() };
                Some(Device { ordinal, record: self.segment.device(record)?, uuid, failures: Lock::default() })
            })
        })
    }

    #[inline]
    pub(super) fn book(&self, device: Option<Ordinal>, layer: Layer) -> Option<&'static Book> {
        self.book_numbered(book_number(device, layer)).or_else(|| self.make_book(device, layer))
    }

    pub(super) fn existing_book(&self, device: Ordinal, layer: Layer) -> Option<&'static Book> {
        self.book_numbered(book_number(Some(device), layer))
    }

    #[inline]
    pub(super) fn book_numbered(&self, number: usize) -> Option<&'static Book> {
        self.books.get(number)?.get()
    }

    pub(super) fn books(&self) -> impl Iterator<Item = &'static Book> {
        self.books.iter().filter_map(OnceRef::get)
    }

    #[cold]
    fn make_book(&self, ordinal: Option<Ordinal>, layer: Layer) -> Option<&'static Book> {
        let device = ordinal.map_or(Some(None), |ordinal| self.device(ordinal).map(Some))?;
        let number = book_number(ordinal, layer);
        self.make(self.books.get(number)?, || Book::new(&self.segment, number, device, layer))
    }

    fn make<T>(&self, slot: &OnceRef<'static, T>, make: impl FnOnce() -> Option<T>) -> Option<&'static T> {
        let _alone = self.making.lock();
        slot.get_or_try_init(|| make().and_then(heap::leak).ok_or(())).ok()
    }
}

#[inline]
fn book_number(device: Option<Ordinal>, layer: Layer) -> usize {
    device.map_or(0, |ordinal| ordinal.0 as usize + 1) * BOOKS_PER_DEVICE + layer as usize
}
