//! The memory of a library that cannot be unloaded for now, because the caller holds an address in it.

use core::ops::Range;
use core::slice;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use bytemuck::{Pod, Zeroable};
use libc::{PT_DYNAMIC, PT_LOAD, PT_NOTE};

use super::{Library, library};
use crate::foreign::{PAGE_BYTES, Reader};

/// `Elf64_Phdr`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    kind: u32,
    _flags: u32,
    _file_offset: usize,
    address: usize,
    _unused: [usize; 2],
    bytes: usize,
    _alignment: usize,
}

/// Its references last only while the library stays loaded.
#[derive(Clone, Copy)]
pub struct Image {
    pub library: Library,
    headers: &'static [Header],
}

/// Modules that were found lately: a start, an end, an epoch and the loader's record. They are only hints, which saves
/// a walk of the whole list.
static RECENT: [[AtomicUsize; 4]; 64] = [const { [const { AtomicUsize::new(0) }; 4] }; 64];
static NEXT_RECENT: AtomicUsize = AtomicUsize::new(0);

/// The address must be one that keeps its library loaded, such as a return address of this thread.
pub fn containing(address: usize) -> Option<Image> {
    let around = |library: &Library| Image::around(library, address);
    let epoch = super::epoch().map(|epoch| epoch as usize);
    let hinted = |hint: &[AtomicUsize; 4]| {
        let [start, end, hint_epoch, record] = hint.each_ref().map(|word| word.load(Relaxed));
        ((start..end).contains(&address) && epoch == Some(hint_epoch))
            .then(|| around(&Library::at(record, Reader::CHECKED)?))?
    };
    RECENT.iter().find_map(hinted).or_else(|| {
        let likeliest = library::walk().filter(|library| library.base <= address).max_by_key(|library| library.base);
        let image = likeliest.as_ref().and_then(around).or_else(|| library::find_map(around))?;
        let range = image.ranges(PT_LOAD).find(|range| range.contains(&address))?;
        let hint = RECENT.get(NEXT_RECENT.fetch_add(1, Relaxed) % RECENT.len())?;
        let values = [range.start, range.end, epoch.unwrap_or(usize::MAX), image.library.record];
        hint.iter().zip(values).for_each(|(word, value)| word.store(value, Relaxed));
        Some(image)
    })
}

pub fn is_in_executable(address: usize) -> bool {
    // SAFETY: the executable is the first library, and stays.
    unsafe { library::unchecked() }.next().is_some_and(|executable| Image::around(&executable, address).is_some())
}

/// Where the program headers are, and how many.
fn find_headers(library: &Library) -> Option<(usize, usize)> {
    if library.is_executable() {
        // SAFETY: it has no precondition.
        return Some(unsafe { (libc::getauxval(libc::AT_PHDR) as usize, libc::getauxval(libc::AT_PHNUM) as usize) });
    }
    let from_elf_header = |start: usize| {
        let words = Reader::CHECKED.read::<[usize; 8]>(start)?;
        let [magic, _, _, _, offset, _, _, counts] = words;
        (magic as u32 == u32::from_le_bytes(*b"\x7fELF")).then(|| (start.wrapping_add(offset), counts & 0xffff))
    };
    // A library starts at its base, unless it was linked for a fixed address.
    from_elf_header(library.base).or_else(|| from_elf_header(library.tables().first_table()? & !(PAGE_BYTES - 1)))
}

impl Image {
    /// None unless the address is in that library.
    pub(super) fn around(library: &Library, address: usize) -> Option<Self> {
        let (start, count) = find_headers(library)?;
        let (mut is_same, mut is_inside) = (false, false);
        let mut words = library.reader.items::<usize>(start);
        for _ in 0..count {
            let header: Header = bytemuck::cast([(); 7].map(|()| words.next().unwrap_or(0)));
            let range = range_of(library, &header);
            is_same |= header.kind == PT_DYNAMIC && range.start == library.dynamic;
            is_inside |= header.kind == PT_LOAD && range.contains(&address);
        }
        // SAFETY: the address keeps the library loaded, and with it the headers and the loader's record.
        (is_same && is_inside && start.is_multiple_of(align_of::<Header>())).then(|| unsafe {
            let library = Library { reader: Reader::direct(), ..*library };
            Self { library, headers: slice::from_raw_parts(start as *const Header, count) }
        })
    }

    pub fn contains(&self, address: usize) -> bool {
        self.bytes_from(address).is_some()
    }

    /// Its memory from `address` to the end of that segment.
    pub fn bytes_from(&self, address: usize) -> Option<&'static [u8]> {
        let range = self.ranges(PT_LOAD).find(|range| range.contains(&address))?;
        // SAFETY: the loader has mapped the whole segment.
        Some(unsafe { slice::from_raw_parts(address as *const u8, range.end - address) })
    }

    pub fn segments(&self, kind: u32) -> impl Iterator<Item = &'static [u8]> {
        self.ranges(kind).filter_map(|range| self.bytes_from(range.start)?.get(..range.len()))
    }

    pub fn ranges(&self, kind: u32) -> impl Iterator<Item = Range<usize>> {
        self.headers.iter().filter(move |header| header.kind == kind).map(|header| range_of(&self.library, header))
    }

    /// It lets gpualloc notice that the file has been replaced since.
    pub fn build_id(&self) -> Option<&'static [u8]> {
        const BUILD_ID: usize = 3;
        self.segments(PT_NOTE).find_map(|mut notes| {
            loop {
                let word = |at: usize| Some(u32::from_le_bytes(*notes.get(at..)?.first_chunk()?) as usize);
                let (content, length) = (12 + word(0)?.next_multiple_of(4), word(4)?);
                if word(8)? == BUILD_ID && notes.get(12..content)? == b"GNU\0" {
                    return notes.get(content..content + length);
                }
                notes = notes.get(content + length.next_multiple_of(4)..)?;
            }
        })
    }
}

fn range_of(library: &Library, header: &Header) -> Range<usize> {
    let start = library.base.wrapping_add(header.address);
    start..start.saturating_add(header.bytes)
}
