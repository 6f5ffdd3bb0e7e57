//! The loader's list of executables and libraries, read as a debugger reads it.
//!
//! `dl_iterate_phdr` takes a lock, which a thread can hold while it waits for the GIL, and which is held for ever in a
//! child that was forked meanwhile. So the list is read with no lock, while other threads may change it.

use alloc::vec::Vec;
use core::iter::{from_fn, once};
use core::num::NonZeroUsize;

use gpualloc_account::heap;
use gpualloc_account::map::{hash_all, mix};
use gpualloc_stats::write::back_off;
use once_cell::race::OnceNonZeroUsize;

use crate::foreign::Reader;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// Ends a walk that has strayed into freed memory.
const MOST_MODULES: usize = 1 << 14;
/// A walk is begun again if another thread has changed the list under it.
const ATTEMPTS: u32 = 32;

/// Set once the list has been read. Until then nothing remembers an address that an unload could make wrong.
pub(super) static ADDRESSES_LEARNT: AtomicBool = AtomicBool::new(false);

/// The public start of a `link_map`.
#[derive(Clone, Copy)]
pub struct Library {
    pub(super) record: usize,
    pub base: usize,
    pub(super) path: usize,
    pub dynamic: usize,
    pub(super) next: usize,
    pub(super) previous: usize,
    pub(super) reader: Reader,
}

/// The start of a name, which is enough to recognise a library.
pub struct Name([u8; 64]);

impl Name {
    /// Folders are left out.
    fn of(path: impl Iterator<Item = u8>) -> Self {
        let (mut name, mut length) = ([0; 64], 0);
        for byte in path {
            if byte == b'/' {
                (name, length) = ([0; 64], 0);
            } else if let Some(slot) = name.get_mut(length) {
                (*slot, length) = (byte, length + 1);
            }
        }
        Self(name)
    }

    pub fn starts_with(&self, start: &[u8]) -> bool {
        self.0.starts_with(start)
    }

    pub fn contains(&self, part: &[u8]) -> bool {
        self.0.windows(part.len()).any(|window| window == part)
    }
}

impl Library {
    pub(super) fn at(record: usize, reader: Reader) -> Option<Self> {
        let [base, path, dynamic, next, previous] = reader.read(Some(record).filter(|&record| record != 0)?)?;
        Some(Self { record, base, path, dynamic, next, previous, reader })
    }

    pub(super) fn is_executable(&self) -> bool {
        self.previous == 0
    }

    pub fn is_ours(&self) -> bool {
        unsafe extern "C" {
            static _DYNAMIC: u8;
        }
        self.dynamic == &raw const _DYNAMIC as usize
    }

    /// It was there before the program began, so every lookup reaches it and it is never unloaded.
    pub fn is_global(&self) -> bool {
        startup().any(|library| library.record == self.record)
    }

    /// An address that lies in it and in no other.
    pub fn inner_address(&self) -> usize {
        self.dynamic
    }

    /// Empty for the executable.
    pub fn path(&self) -> impl Iterator<Item = u8> + use<> {
        self.reader.string(self.path)
    }

    pub fn file_name(&self) -> Name {
        Name::of(self.path())
    }

    /// What other libraries call it.
    pub fn name(&self) -> Name {
        self.tables().soname().map_or_else(|| self.file_name(), Name::of)
    }

    /// Hashes of the names by which another library's list of needs can refer to it.
    pub(super) fn aliases(&self) -> [u64; 3] {
        let file_name = self.file_name().0.into_iter().take_while(|&byte| byte != 0);
        [hash_all(file_name), hash_all(self.path()), self.tables().soname().map_or(0, hash_all)]
    }

    /// Differs for another library that is loaded in its place.
    pub(super) fn identity(&self) -> u64 {
        mix(mix(hash_all(self.path()), self.record as u64), self.dynamic as u64)
    }

    /// A record that is unloaded during a walk leads nowhere, or to one that does not lead back.
    fn follows(&self, other: &Self) -> bool {
        self.previous == other.record
    }

    /// Whether it was the last library when it was read, and still seems to be.
    pub(super) fn is_last(&self) -> bool {
        let leads_here = |previous: Self| previous.next == self.record;
        self.next == 0 && (self.is_executable() || Self::at(self.previous, self.reader).is_some_and(leads_here))
    }
}

/// A record is read only when it is asked for, since the one after the last that a caller wants may be freed.
fn from(mut record: usize, reader: Reader) -> impl Iterator<Item = Library> {
    from_fn(move || Library::at(record, reader).inspect(|library| record = library.next)).take(MOST_MODULES)
}

/// In order of loading.
///
/// # Safety
/// No library that the caller reaches may be unloaded meanwhile.
pub unsafe fn unchecked() -> impl Iterator<Item = Library> {
    // SAFETY: the caller's promise.
    let reader = unsafe { Reader::direct() };
    let [_version, first] = reader.read::<[usize; 2]>(crate::arch::loader_debug_record()).unwrap_or_default();
    from(first, reader)
}

/// Those that were loaded before the program began, in order of loading.
pub fn startup() -> impl Iterator<Item = Library> {
    static COUNT: OnceNonZeroUsize = OnceNonZeroUsize::new();
    let count = COUNT.get_or_try_init(|| count_startup().ok_or(())).map_or(0, NonZeroUsize::get);
    // SAFETY: these are never unloaded.
    unsafe { unchecked() }.take(count)
}

/// The loader lists the executable and the preloaded libraries, then all that they need. What a constructor has opened
/// comes after those, even if it ran before ours.
fn count_startup() -> Option<NonZeroUsize> {
    // SAFETY: each walk ends at a library that was loaded at the start.
    let libraries = || unsafe { unchecked() };
    let (mut last, mut known) = (libraries().position(|library| library.is_ours())?, Vec::new());
    for (index, library) in libraries().enumerate() {
        for needed in library.tables().needed() {
            if !known.contains(&needed) {
                // The list only saves time.
                let _ = heap::push(&mut known, needed);
                last = last.max(libraries().position(|library| library.aliases().contains(&needed)).unwrap_or(0));
            }
        }
        if index == last {
            break;
        }
    }
    NonZeroUsize::new(last + 1)
}

/// In order of loading. It can end early, or stray, if a library is unloaded meanwhile.
pub(super) fn walk() -> impl Iterator<Item = Library> {
    ADDRESSES_LEARNT.store(true, SeqCst);
    startup().chain(from(startup().last().map_or(0, |last| last.next), Reader::CHECKED))
}

/// The first answer that `find` gives, in order of loading. It needs no memory, so that calls can always be forwarded.
pub fn find_map<T>(find: impl Fn(&Library) -> Option<T>) -> Option<T> {
    for attempt in 0..ATTEMPTS {
        let (mut last, mut is_whole) = (None::<Library>, true);
        for library in walk() {
            is_whole &= last.replace(library).is_none_or(|last| library.follows(&last));
            // The list stays torn in a child that was forked during an unload, so the last walk takes it as it is.
            if !is_whole && attempt + 1 < ATTEMPTS {
                break;
            }
            if let Some(found) = find(&library) {
                return Some(found);
            }
        }
        if is_whole && last.is_some_and(|last| last.is_last()) {
            break;
        }
        back_off(attempt);
    }
    None
}

/// In order of loading. Empty if there is no memory.
pub fn all() -> Vec<Library> {
    let collect = || heap::collect(walk());
    let is_whole = |libraries: &Vec<Library>| {
        libraries.is_sorted_by(|one, next| next.follows(one)) && libraries.last().is_some_and(Library::is_last)
    };
    (1..ATTEMPTS).filter_map(|_| collect()).find(is_whole).or_else(collect).unwrap_or_default()
}

/// The first answer that `find` gives for `root` and what it depends on, in the loader's order.
pub fn find_in_scope<T>(root: &Library, find: impl Fn(&Library) -> Option<T>) -> Option<T> {
    if let Some(scope) = dependencies(root) {
        return scope.iter().find_map(find);
    }
    // With no memory, only the libraries that it names itself are searched. Its functions are nearly always there.
    let named = |needed| find_map(|library| library.aliases().contains(&needed).then_some(*library));
    once(*root).chain(root.tables().needed().filter_map(named)).find_map(|library| find(&library))
}

/// Breadth first, starting with `root` itself. None if there is no memory.
fn dependencies(root: &Library) -> Option<Vec<Library>> {
    let libraries = Some(all()).filter(|libraries| !libraries.is_empty())?;
    let mut unvisited = heap::collect(libraries.iter().map(|library| (*library, library.aliases())))?;
    let (mut found, mut position) = (heap::collect([*root])?, 0);
    while let Some(library) = found.get(position) {
        for needed in library.tables().needed() {
            if let Some((library, aliases)) = unvisited.iter_mut().find(|(_, aliases)| aliases.contains(&needed)) {
                *aliases = [0; 3];
                heap::push(&mut found, *library)?;
            }
        }
        position += 1;
    }
    Some(found)
}
