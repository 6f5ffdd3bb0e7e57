//! A loaded executable or library.

use core::ffi::{CStr, c_int, c_void};
use core::slice;

use libc::{Elf64_Phdr, PT_LOAD, PT_NOTE, dl_phdr_info};

use super::gate;

/// Its references last only while it stays loaded.
#[derive(Clone, Copy)]
pub struct Module {
    /// In order of loading.
    pub position: usize,
    pub base: usize,
    /// Empty for the executable.
    pub path: &'static CStr,
    pub(super) headers: &'static [Elf64_Phdr],
    pub(super) unloads: u64,
}

/// The first result of `visit`. No module is unloaded during it, and it must not allocate: another allocator's fork
/// handler could be waiting for it.
pub fn find<T>(mut visit: impl FnMut(&Module) -> Option<T>) -> Option<T> {
    let (mut found, mut position) = (None, 0);
    let mut step = |info: &dl_phdr_info| {
        // SAFETY: the loader describes a module that is loaded.
        let (path, headers) = unsafe {
            let path = if info.dlpi_name.is_null() { c"" } else { CStr::from_ptr(info.dlpi_name) };
            (path, slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()))
        };
        found = visit(&Module { position, base: info.dlpi_addr as usize, path, headers, unloads: info.dlpi_subs });
        position += 1;
        found.is_some()
    };
    iterate(&mut step);
    found
}

fn iterate(mut step: &mut dyn FnMut(&dl_phdr_info) -> bool) {
    unsafe extern "C" fn each(info: *mut dl_phdr_info, _: usize, step: *mut c_void) -> c_int {
        // SAFETY: these are the loader's record and the closure given below.
        unsafe { (*step.cast::<&mut dyn FnMut(&dl_phdr_info) -> bool>())(&*info).into() }
    }
    // SAFETY: the closure outlives the call.
    gate::without_fork(|| unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut step).cast()) });
}

/// The address must be one that keeps its module loaded, such as a return address of this thread.
pub fn containing(address: usize) -> Option<Module> {
    find(|module| module.contains(address).then_some(*module))
}

pub fn at(position: usize) -> Option<Module> {
    find(|module| (module.position == position).then_some(*module))
}

/// Of the module that another's list of needs names so.
pub fn position_of(needed: &[u8]) -> Option<usize> {
    let named = |module: &Module| [module.file_name(), module.path.to_bytes(), module.name()].contains(&needed);
    find(|module| named(module).then_some(module.position))
}

impl Module {
    pub fn contains(&self, address: usize) -> bool {
        self.bytes_from(address).is_some()
    }

    pub fn is_ours(&self) -> bool {
        self.contains(iterate as *const () as usize)
    }

    pub fn file_name(&self) -> &[u8] {
        self.path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default()
    }

    /// What other modules call it.
    pub fn name(&self) -> &[u8] {
        self.soname().unwrap_or(self.file_name())
    }

    /// Its memory from `address` to the end of that segment.
    pub fn bytes_from(&self, address: usize) -> Option<&'static [u8]> {
        self.headers.iter().filter(|header| header.p_type == PT_LOAD).find_map(|header| {
            let offset = address.wrapping_sub(self.start_of(header));
            let length = (header.p_memsz as usize).checked_sub(offset).filter(|&length| length > 0)?;
            // SAFETY: the loader has mapped the whole segment.
            Some(unsafe { slice::from_raw_parts(address as *const u8, length) })
        })
    }

    pub fn segments(&self, kind: u32) -> impl Iterator<Item = &'static [u8]> {
        let chosen = self.headers.iter().filter(move |header| header.p_type == kind);
        chosen.filter_map(|header| self.bytes_from(self.start_of(header))?.get(..header.p_memsz as usize))
    }

    fn start_of(&self, header: &Elf64_Phdr) -> usize {
        self.base.wrapping_add(header.p_vaddr as usize)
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
