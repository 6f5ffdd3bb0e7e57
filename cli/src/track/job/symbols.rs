//! Turns native addresses into names, files and lines, from the libraries' own files.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;

use gpualloc_model::OpaquePool;
use gpualloc_report::Frame;
use gpualloc_stats::read::{self, Library, Snapshot};
use object::elf::{STT_FUNC, STT_GNU_IFUNC};
use object::read::elf::{ElfFile64, Sym};
use object::{LittleEndian, Object};

use super::TRACKER_LIBRARY;
use crate::system::simulation::is_simulators_python;

/// By return address. One can be several frames, where functions were inlined.
type Named = HashMap<u32, Vec<Frame>>;

#[derive(Default)]
pub struct Symbols(HashMap<Arc<Library>, Named>);

pub fn library_name(library: &Library) -> String {
    let (path, file) = (library.path.to_string_lossy(), library.path.file_name().unwrap_or_default().to_string_lossy());
    OpaquePool::library_at(&path).unwrap_or(&file).trim_end_matches(" (deleted)").to_owned()
}

impl Symbols {
    /// Names all of a snapshot's new addresses, with one pass over each file and nothing of it kept.
    pub fn learn(&mut self, snapshot: &Snapshot) {
        let counter_sets =
            snapshot.devices.iter().flat_map(|device| &device.counter_sets).chain(&snapshot.counter_sets);
        let stacks = counter_sets.flat_map(|counter_set| {
            counter_set
                .sites
                .iter()
                .map(|site| &site.stack)
                .chain(counter_set.failures.iter().map(|failure| &failure.stack))
        });
        let mut new: HashMap<&Arc<Library>, BTreeSet<u32>> = HashMap::new();
        for frame in stacks.flat_map(|stack| stack.iter()) {
            if let read::Frame::Native { library, offset } = frame
                && self.0.get(library).is_none_or(|named| !named.contains_key(offset))
            {
                new.entry(library).or_default().insert(*offset);
            }
        }
        for (library, offsets) in new {
            let bare = Frame { library: Some(library_name(library)), ..Frame::default() };
            let mut named = offsets.iter().map(|&offset| (offset, vec![bare.clone()])).collect();
            name_from_file(library, &Vec::from_iter(offsets), &mut named);
            self.0.entry(library.clone()).or_default().extend(named);
        }
    }

    pub fn frames(&self, stack: &[read::Frame]) -> Vec<Frame> {
        let mut frames = Vec::with_capacity(stack.len());
        for frame in stack {
            match frame {
                read::Frame::Python { code, .. } if is_simulators_python(&code.file) => {}
                read::Frame::Python { code, line } => frames.push(Frame {
                    function: Some(code.function.clone()).filter(|name| !name.is_empty()),
                    file: Some(code.file.clone()).filter(|name| !name.is_empty()),
                    line: Some(*line).filter(|&line| line != 0),
                    ..Frame::default()
                }),
                read::Frame::Native { library, offset } => {
                    frames
                        .extend(self.0.get(library).and_then(|named| named.get(offset)).into_iter().flatten().cloned());
                }
            }
        }
        // The tracker is in the middle of a stack where one hooked function calls another.
        frames.retain(|frame| frame.library.as_deref() != Some(TRACKER_LIBRARY));
        // Every stack ends in libc's start of a thread, or of a process, which the program's `_start` calls.
        let in_libc = |frame: &Frame| {
            frame.library.as_ref().is_some_and(|name| name.starts_with("libc.so") || name.starts_with("libpthread"))
        };
        let start = frames.iter().position(|frame| frame.function.as_deref() == Some("__libc_start_main"));
        frames.truncate(start.unwrap_or(frames.len()));
        frames.truncate(frames.iter().rposition(|frame| !in_libc(frame)).map_or(frames.len(), |last| last + 1));
        frames.drain(..runtime_frames(&frames));
        frames
    }
}

/// The runtime's functions that can allocate.
#[rustfmt::skip]
const RUNTIME_CALLS: &[&str] = &[
    "cudaMalloc", "cudaMalloc3D", "cudaMalloc3DArray", "cudaMallocArray", "cudaMallocAsync", "cudaMallocFromPoolAsync",
    "cudaMallocHost", "cudaMallocManaged", "cudaMallocMipmappedArray", "cudaMallocPitch", "cudaHostAlloc",
    "cudaHostRegister", "cudaGraphAddMemAllocNode", "cudaGraphAddNode",
];
/// How its inner functions' names start, in one version or another.
const RUNTIME_INTERNALS: &[&str] = &["libcudart_static_", "__cudart", "cudart::"];

/// How many of the innermost frames are the CUDA runtime's. `nvcc` links it into the program, where only names tell
/// it from the program's own code. Zero if no frame would be left.
fn runtime_frames(frames: &[Frame]) -> usize {
    let is_runtime = |name: &str| {
        // Without the arguments of the header's templates, and suffixes such as `_ptsz`.
        let call = name.split('<').next().unwrap_or(name).trim_end_matches("_ptsz").trim_end_matches("_v2");
        RUNTIME_CALLS.contains(&call) || RUNTIME_INTERNALS.iter().any(|start| name.starts_with(start))
    };
    let native = frames.iter().take_while(|frame| frame.library.is_some()).map(|frame| frame.function.as_deref());
    let inner = native.take_while(|name| name.is_none_or(is_runtime)).enumerate();
    let count = inner.filter(|(_, name)| name.is_some()).last().map_or(0, |(at, _)| at + 1);
    if count < frames.len() { count } else { 0 }
}

/// A file that has been replaced since the process loaded it gives no names. `offsets` are in order.
fn name_from_file(library: &Library, offsets: &[u32], named: &mut Named) -> Option<()> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&library.path).ok()?;
    file.metadata().ok().filter(|found| found.is_file())?;
    // SAFETY: linkers and installers replace a library by a new file, and leave the mapped one as it is.
    let bytes = unsafe { memmap2::Mmap::map(&file) }.ok()?;
    let elf = ElfFile64::<LittleEndian>::parse(&*bytes).ok()?;
    if elf.build_id().ok().flatten().unwrap_or_default() != library.build_id {
        return None;
    }

    // A framework's libraries have very many symbols, so this loop reads them in place.
    let table = if elf.symbol_table().is_some() { elf.elf_symbol_table() } else { elf.elf_dynamic_symbol_table() };
    for symbol in table.symbols() {
        if !matches!(symbol.st_type(), STT_FUNC | STT_GNU_IFUNC) {
            continue;
        }
        // A return address lies just after its call.
        let (start, bytes) = (symbol.st_value(LittleEndian), symbol.st_size(LittleEndian));
        let later = &offsets[offsets.partition_point(|&offset| u64::from(offset) <= start)..];
        for offset in later.iter().take_while(|&&offset| u64::from(offset) - start <= bytes) {
            let name = symbol.name(LittleEndian, table.strings()).ok().and_then(|name| str::from_utf8(name).ok());
            named.get_mut(offset)?[0].function = name.map(demangle);
        }
    }

    elf.section_by_name(".debug_info")?;
    let dwarf = addr2line::Loader::new(&library.path).ok()?;
    for (offset, frames) in named {
        let Ok(mut found) = dwarf.find_frames(u64::from(*offset).saturating_sub(1)) else { continue };
        let whole = frames.remove(0);
        while let Ok(Some(frame)) = found.next() {
            let (file, line) = frame.location.map_or((None, None), |at| (at.file.map(str::to_owned), at.line));
            let function = frame.function.and_then(|function| function.raw_name().ok().map(|name| demangle(&name)));
            frames.push(Frame { function, file, line, ..whole.clone() });
        }
        match frames.last_mut() {
            Some(outermost) => outermost.function = outermost.function.take().or(whole.function),
            None => frames.push(whole),
        }
    }
    Some(())
}

/// Without parameters and hashes, which fill a line and tell little.
fn demangle(name: &str) -> String {
    let cpp = || {
        let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
        cpp_demangle::Symbol::new(name).ok()?.demangle_with_options(&options).ok()
    };
    let rust = rustc_demangle::try_demangle(name).ok().map(|name| format!("{name:#}"));
    let name = rust.or_else(|| name.starts_with("_Z").then(cpp)?).map_or(Cow::Borrowed(name), Cow::Owned);
    name.chars().take(MOST_NAME_CHARACTERS).collect()
}

/// C++ templates can have names of many kilobytes.
const MOST_NAME_CHARACTERS: usize = 200;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_static_runtimes_frames_are_told_from_the_programs() {
        let count = |names: &[&str]| {
            let function = |name: &str| Some(name.to_owned()).filter(|name| !name.is_empty());
            let frame = |name| Frame { function: function(name), library: Some("app".into()), ..Frame::default() };
            runtime_frames(&names.iter().copied().map(frame).collect::<Vec<_>>())
        };
        assert_eq!(count(&["libcudart_static_5f", "", "cudaMalloc", "cudaMalloc<float>", "", "main"]), 4);
        assert_eq!(count(&["__cudart602", "cudaMallocAsync_ptsz", "cudaMallocChecked", "main"]), 2);
        assert_eq!(count(&["load", "cudaMalloc", "main"]), 0);
        assert_eq!(count(&["__cudart602", "cudaMalloc"]), 0);
    }

    #[test]
    fn names_of_each_language_are_readable() {
        let names = ["load", "_ZN5torch8autograd9generated11MmBackward05applyEv", "_ZN4leak4main17h0123456789abcdefE"];
        assert_eq!(names.map(demangle), ["load", "torch::autograd::generated::MmBackward0::apply", "leak::main"]);
    }
}
