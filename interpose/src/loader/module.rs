//! The loader's list of executables and libraries, read as a debugger reads it.
//!
//! `dl_iterate_phdr` takes a lock, which a thread can hold while it waits for the GIL, and which is held for ever in a
//! child that was forked meanwhile. So the list is read with no lock, while other threads may change it.

use alloc::vec::Vec;
use core::iter::successors;

use gpualloc_account::heap;
use gpualloc_account::map::{hash_all, mix};
use once_cell::race::OnceRef;

use crate::foreign::Reader;

/// Ends a walk that has strayed into freed memory.
const MOST_MODULES: usize = 1 << 14;
const ATTEMPTS: usize = 8;

/// The public start of a `link_map`.
#[derive(Clone, Copy)]
pub struct Module {
    /// Where the record is.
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

impl Module {
    pub(super) fn at(record: usize, reader: Reader) -> Option<Self> {
        let [base, path, dynamic, next, previous] = (record != 0).then(|| reader.read(record))??;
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
        startup().iter().any(|module| module.record == self.record)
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

    /// What other modules call it.
    pub fn name(&self) -> Name {
        self.tables().soname().map_or_else(|| self.file_name(), Name::of)
    }

    /// Hashes of the names by which another module's list of needs can refer to it.
    pub(super) fn aliases(&self) -> [u64; 3] {
        let file_name = self.file_name().0.into_iter().take_while(|&byte| byte != 0);
        [hash_all(file_name), hash_all(self.path()), self.tables().soname().map_or(0, hash_all)]
    }

    /// Differs for another library that is loaded in its place.
    pub(super) fn identity(&self) -> u64 {
        mix(mix(hash_all(self.path()), self.record as u64), self.dynamic as u64)
    }

    /// Whether it was the last module when it was read, and still seems to be.
    pub(super) fn is_last(&self) -> bool {
        let leads_here = |previous: Self| previous.next == self.record;
        self.next == 0 && (self.is_executable() || Self::at(self.previous, self.reader).is_some_and(leads_here))
    }
}

fn from(record: usize, reader: Reader) -> impl Iterator<Item = Module> {
    successors(Module::at(record, reader), move |module| Module::at(module.next, reader)).take(MOST_MODULES)
}

/// In order of loading.
///
/// # Safety
/// No module that the caller reaches may be unloaded meanwhile.
pub unsafe fn unchecked() -> impl Iterator<Item = Module> {
    // SAFETY: the caller's promise.
    let reader = unsafe { Reader::direct() };
    let [_version, first] = reader.read::<[usize; 2]>(crate::arch::loader_debug_record()).unwrap_or_default();
    from(first, reader)
}

/// The loader lists the executable and the preloaded libraries, then all that they need. What a constructor has opened
/// comes after those, even if it ran before ours.
pub fn startup() -> &'static [Module] {
    static STARTUP: OnceRef<&'static [Module]> = OnceRef::new();
    let find = || {
        // SAFETY: each walk ends at a module that was loaded at the start.
        let modules = || unsafe { unchecked() };
        let (mut last, mut known) = (modules().position(|module| module.is_ours())?, Vec::new());
        for (index, module) in modules().enumerate() {
            for needed in module.tables().needed() {
                if !known.contains(&needed) {
                    heap::push(&mut known, needed)?;
                    last = last.max(modules().position(|module| module.aliases().contains(&needed)).unwrap_or(0));
                }
            }
            if index == last {
                break;
            }
        }
        heap::leak(&*heap::collect(modules().take(last + 1))?.leak())
    };
    STARTUP.get_or_try_init(|| find().ok_or(())).copied().unwrap_or_default()
}

/// In order of loading. Empty if there is no memory.
pub fn all() -> Vec<Module> {
    let walk = || {
        let (last, earlier) = startup().split_last()?;
        let last = Module::at(last.record, last.reader)?;
        heap::collect(earlier.iter().copied().chain([last]).chain(from(last.next, Reader::CHECKED)))
    };
    // A record that is unloaded during the walk leads nowhere, or to one that does not lead back.
    let is_whole = |modules: &Vec<Module>| {
        modules.is_sorted_by(|one, next| next.previous == one.record) && modules.last().is_some_and(Module::is_last)
    };
    super::note_addresses_learnt();
    (1..ATTEMPTS).filter_map(|_| walk()).find(is_whole).or_else(walk).unwrap_or_default()
}

/// Breadth first, starting with `root` itself.
pub fn dependencies(root: &Module, modules: &[Module]) -> Option<Vec<Module>> {
    let mut unvisited = heap::collect(modules.iter().map(|module| (*module, module.aliases())))?;
    let (mut found, mut position) = (heap::collect([*root])?, 0);
    while let Some(module) = found.get(position) {
        for needed in module.tables().needed() {
            if let Some((module, aliases)) = unvisited.iter_mut().find(|(_, aliases)| aliases.contains(&needed)) {
                *aliases = [0; 3];
                heap::push(&mut found, *module)?;
            }
        }
        position += 1;
    }
    Some(found)
}
